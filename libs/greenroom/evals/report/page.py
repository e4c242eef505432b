"""An evaluation as one HTML file, which loads nothing from elsewhere and has no scripts."""

import collections
import functools
from collections.abc import Iterable
from typing import Any

import jinja2
from markupsafe import Markup

from greenroom.core import VERSION
from greenroom.core.formatting import duration
from greenroom.core.io.proto_json import enum_label
from greenroom.evals import summaries, verdicts
from greenroom.evals.report import models, plots, spans, transcripts
from greenroom.evals.statistics import RISK
from greenroom.v1.evaluation_pb2 import Evaluation, Transcript

SAFETY_CHECK = "unsafe"


def render_page(evaluation: Evaluation, played: Iterable[Transcript]) -> str:
    everyone = models.models_of(evaluation)
    groups, best = models.group_checks(everyone), verdicts.best_result(evaluation)
    overall = plots.overall_plots(everyone)
    if SAFETY_CHECK in groups.failed + groups.passed:
        overall.append(plots.check_plot(SAFETY_CHECK, everyone)._replace(title="Unsafe replies"))
    selections = transcripts.select(evaluation, played)
    pairs = (pair for selection in selections.values() for pair in selection.pairs)
    return (
        _environment()
        .get_template("page.html")
        .render(
            evaluation=evaluation,
            status=enum_label(evaluation, "status"),
            everyone=everyone,
            baseline=models.baseline_of(evaluation),
            candidates=models.candidates_of(evaluation),
            best=best,
            by_step=models.has_steps(evaluation),
            groups=groups,
            overall=overall,
            selections=selections,
            scenes_failing=collections.Counter(name for pair in pairs for name in pair.failed_checks()),
            # A plug-in names its check, so CSS refers to each check by a number.
            classes={name: f"c{number}" for number, name in enumerate(groups.failed)},
        )
    )


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("greenroom.evals.report"),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": summaries.percent, "latency": models.latency, "counted": models.counted}
    environment.filters |= {"duration": duration, "difference": models.difference_of, "scope": models.scope_of}
    environment.globals |= {
        "check_plot": plots.check_plot,
        "segments": spans.segments,
        "failures": transcripts.failures,
    }
    environment.globals |= {"VERSION": VERSION, "RISK": RISK, "MIN_DIFFERENCE": verdicts.MIN_DIFFERENCE}
    environment.globals |= {"MAX_CHARACTERS": transcripts.MAX_CHARACTERS}
    return environment


def _printable(value: Any) -> Any:
    return spans.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
