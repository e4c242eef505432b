"""A training job's or a panel's curves, in the terminal or as an image."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from greenroom.cli import output
from greenroom.core.errors import BadInput, WrongState
from greenroom.core.io.proto_json import to_document
from greenroom.core.names import SHORT_ID
from greenroom.v1.job_pb2 import Job
from greenroom.v1.panel_pb2 import Panel, Round

JOB_METRICS = ("loss", "accuracy", "margin", "gradient_norm", "learning_rate")
COLOURS = ("cyan", "orange", "green", "magenta", "blue", "red")
MAX_WIDTH, HEIGHT, TICKS = 100, 13, 5


class Curve(NamedTuple):
    label: str
    steps: list[int]
    values: list[float]
    band: tuple[list[float], list[float]] | None = None


class Charts(NamedTuple):
    title: str
    axis: str
    curves: dict[str, list[Curve]]
    num_in_terminal: int  # a terminal shows only the first charts


def of_job(job: Job) -> Charts:
    if not (history := [to_document(step) for step in job.history]):
        raise WrongState(f"job {job.job_id[:SHORT_ID]} has taken no training step, so there is nothing to draw")

    def curve(label: str, key: str) -> Curve:
        known = [step for step in history if step.get(key) is not None]
        return Curve(label, [step["step"] for step in known], [step[key] for step in known])

    both = {name: (curve("training", name), curve("validation", f"validation_{name}")) for name in JOB_METRICS}
    found = {name.replace("_", " "): [c for c in pair if c.steps] for name, pair in both.items() if pair[0].steps}
    return Charts(f"{job.model_name} (job {job.job_id[:SHORT_ID]})", "step", found, len(found) - 2)


def of_panel(panel: Panel) -> Charts:
    if not (chains := [chain for chain in panel.chains if chain.rounds]):
        raise WrongState(f"{panel.panel_id} has finished no round, so there is nothing to draw")

    def curves(value: Callable[[Round], float]) -> list[Curve]:
        return [Curve(c.arm, [done.round for done in c.rounds], [*map(value, c.rounds)]) for c in chains]

    def rates(at: int) -> list[Curve]:
        lower, upper = curves(lambda done: done.win_rates[at].lower), curves(lambda done: done.win_rates[at].upper)
        both = zip(curves(lambda done: done.win_rates[at].win_rate), lower, upper, strict=True)
        return [curve._replace(band=(low.values, high.values)) for curve, low, high in both]

    found = {f"win rate: {objective.name}": rates(at) for at, objective in enumerate(panel.objectives)}
    found["worst win rate"] = curves(lambda done: min(rate.win_rate for rate in done.win_rates))
    found["Nash product"] = curves(lambda done: done.nash_product)
    found["reply tokens"] = curves(lambda done: done.reply_tokens)
    found["KL from the base"] = curves(lambda done: done.kl)
    return Charts(panel.panel_id, "round", found, len(found))


def in_terminal(charts: Charts) -> RenderableType:
    import plotext

    every = [curve for curves in charts.curves.values() for curve in curves]
    labels, steps = [*dict.fromkeys(curve.label for curve in every)], sorted({at for c in every for at in c.steps})
    colour = {label: COLOURS[at % len(COLOURS)] for at, label in enumerate(labels)}
    legend = "  ".join(plotext.colorize(f"● {output.escape(label)}", colour[label]) for label in labels)
    parts: list[RenderableType] = [charts.title]
    if len(labels) > 1:
        parts.append(Text.from_ansi(legend))
    for name, curves in [*charts.curves.items()][: charts.num_in_terminal]:
        plotext.clear_figure()
        plotext.theme("clear")
        plotext.limit_size(False, False)
        plotext.plot_size(min(MAX_WIDTH, output.console().width), HEIGHT)
        plotext.title(output.escape(f"{name}, by {charts.axis}"))
        plotext.xticks(steps if len(steps) <= 2 * TICKS else [steps[-1] * at // (TICKS - 1) for at in range(TICKS)])
        for curve in curves:
            draw, marker = (plotext.scatter, "x") if curve.label == "validation" else (plotext.plot, "braille")
            draw(curve.steps, curve.values, marker=marker, color=colour[curve.label])
        parts.append(Text.from_ansi(plotext.build(), no_wrap=True))
    return Group(*parts)


def to_file(charts: Charts, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    columns = 1 if len(charts.curves) <= len(JOB_METRICS) else 2
    rows = -(-len(charts.curves) // columns)
    figure = Figure((6 + 2 * columns, (1.5 + 0.4 * columns) * rows + 0.5), dpi=120, layout="constrained")
    figure.suptitle(output.escape(charts.title), parse_math=False)
    for at, (name, curves) in enumerate(charts.curves.items(), 1):
        axes = figure.add_subplot(rows, columns, at)
        for curve in curves:
            marker = "o" if len(curve.steps) <= 4 * TICKS else ""
            (line,) = axes.plot(curve.steps, curve.values, marker=marker, markersize=4, lw=1.2, label=curve.label)
            if curve.band:
                axes.fill_between(curve.steps, *curve.band, color=line.get_color(), alpha=0.08, lw=0)
        axes.set(ylabel=name, xlabel=charts.axis if at > len(charts.curves) - columns else "")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        if at == 1 and curves[1:]:
            figure.legend(loc="outside lower center", ncols=4, frameon=False)
    try:
        figure.savefig(path, format=path.suffix[1:].lower() or "png")
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot write {path}: {error}") from None
