"""A training job's curves, in the terminal or as a picture."""

from pathlib import Path
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from greenroom.cli import output
from greenroom.core.documents import to_document
from greenroom.core.errors import BadInput, WrongState
from greenroom.core.names import SHORT_ID
from greenroom.v1.job_pb2 import Job

CHARTS = ("loss", "accuracy", "margin", "gradient_norm", "learning_rate")
MAX_WIDTH, HEIGHT, TICKS = 100, 13, 5


class Curve(NamedTuple):
    label: str
    steps: list[int]
    values: list[float]


def in_terminal(job: Job) -> RenderableType:
    import plotext

    parts: list[RenderableType] = [_title(job)]
    for name, curves in _charts(job).items():
        if name in CHARTS[:3]:
            plotext.clear_figure()
            plotext.theme("clear")
            plotext.limit_size(False, False)
            plotext.plot_size(min(MAX_WIDTH, output.console().width), HEIGHT)
            plotext.title(name + ("" if len(curves) == 1 else " (x: validation)"))
            plotext.xticks(sorted({round(job.history[-1].step * at / (TICKS - 1)) for at in range(TICKS)}))
            plotext.plot(curves[0].steps, curves[0].values, marker="braille", color="cyan")
            for curve in curves[1:]:
                plotext.scatter(curve.steps, curve.values, marker="x", color="orange")
            parts.append(Text.from_ansi(plotext.build(), no_wrap=True))
    return Group(*parts)


def to_file(job: Job, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    charts = _charts(job)
    figure = Figure((8, 1.9 * len(charts) + 0.5), dpi=120, layout="constrained")
    figure.suptitle(_title(job), parse_math=False)
    for axes, (name, curves) in zip(figure.subplots(len(charts), sharex=True), charts.items(), strict=True):
        for curve, marker in zip(curves, ("" if job.history[1:] else "o", "o"), strict=False):
            axes.plot(curve.steps, curve.values, marker=marker, markersize=4, linewidth=1.2, label=curve.label)
        axes.set_ylabel(name.replace("_", " "))
        axes.grid(alpha=0.3)
        if curves[1:]:
            axes.legend()
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    try:
        figure.savefig(path, format=path.suffix[1:].lower() or "png")
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot write {path}: {error}") from None


def _title(job: Job) -> str:
    return output.harmless(f"{job.model_name} (job {job.job_id[:SHORT_ID]})")


def _charts(job: Job) -> dict[str, list[Curve]]:
    if not (history := [to_document(step) for step in job.history]):
        raise WrongState(f"job {job.job_id[:SHORT_ID]} has taken no training step, so there is nothing to draw")

    def curve(label: str, key: str) -> Curve:
        known = [step for step in history if step.get(key) is not None]
        return Curve(label, [step["step"] for step in known], [step[key] for step in known])

    both = {name: (curve("training", name), curve("validation", f"validation_{name}")) for name in CHARTS}
    return {name: [own for own in curves if own.steps] for name, curves in both.items() if curves[0].steps}
