"""The data of the report's small plots, each of which shows one measure across the models."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from greenroom.core.io.proto_json import field_or_none
from greenroom.evals.report.models import Model, latency
from greenroom.evals.summaries import percent

RATE_AXES = (0.1, 0.2, 0.5, 1.0)


class Point(NamedTuple):
    model: Model
    value: float | None
    lower: float | None = None
    upper: float | None = None
    verdict: str = ""


class Plot(NamedTuple):
    title: str
    caption: str
    points: list[Point]  # the baseline's first, if it has one
    reference: float | None  # drawn as a dashed line
    top: float  # the end of the axis, which starts at 0
    format: Callable[[float], str] = percent

    def share(self, value: float) -> float:
        """Where a value lies on the axis, from 0 to 1."""
        return min(max(value / self.top, 0), 1)


def check_plot(name: str, models: Sequence[Model]) -> Plot:
    checks = [model.check(name) for model in models]
    points = [
        Point(
            model,
            field_or_none(check, "rate"),
            field_or_none(check, "rate_lower"),
            field_or_none(check, "rate_upper"),
            check.verdict,
        )
        for model, check in zip(models, checks, strict=True)
    ]
    return _rate_plot(name, max(check.description for check in checks), points)


def overall_plots(models: Sequence[Model]) -> list[Plot]:
    """Failing replies, the judge's and people's preference, and latency. Those that were not measured are left out."""
    failing = [Point(model, field_or_none(model.result, "failing_rate")) for model in models]
    judged = [
        Point(m, j.win_rate, j.lower, j.upper, j.verdict) for m in models if (j := field_or_none(m.result, "judge"))
    ]
    voted = [
        Point(m, p.win_ratio, p.lower, p.upper, p.verdict) for m in models if (p := field_or_none(m.result, "people"))
    ]
    times = [Point(model, field_or_none(model.result, "latency_seconds")) for model in models]
    judge = max(model.result.judge.judge for model in models)
    plots = [
        _rate_plot("Failing replies", "Replies that fail at least one check", failing),
        Plot("Judge", f"Turns won against the baseline, as judged by {judge}. More is better", judged, 0.5, 1),
        Plot("People", "Battles won against the baseline. More is better", voted, 0.5, 1),
        Plot("Latency", "Mean time of a reply to one user", times, _baseline(times), _time_axis(times), latency),
    ]
    return [plot for plot in plots if any(point.value is not None for point in plot.points)]


def _rate_plot(title: str, caption: str, points: list[Point]) -> Plot:
    highest = max(max(point.value or 0, point.upper or 0) for point in points)
    return Plot(title, caption, points, _baseline(points), next((top for top in RATE_AXES if highest <= top), 1))


def _baseline(points: Sequence[Point]) -> float | None:
    return points[0].value if points[0].model.is_baseline else None


def _time_axis(points: Sequence[Point]) -> float:
    longest = max(0.02, *(point.value or 0 for point in points))
    unit = 10.0 ** math.floor(math.log10(longest))
    return next(unit * factor for factor in (2, 4, 6, 10) if longest <= unit * factor)
