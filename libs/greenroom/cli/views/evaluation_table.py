"""An evaluation's table, with a column for each model and a row for each kind of evidence."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from greenroom.cli.output import escape
from greenroom.cli.views.layout import paragraphs, styled
from greenroom.core.io.proto_json import field_or_none
from greenroom.evals.report.models import Model, group_checks, has_steps, latency, models_of
from greenroom.evals.summaries import percent
from greenroom.v1.evaluation_pb2 import Evaluation

SIGNS = {"better": "✓ ", "worse": "✗ "}
STYLES = {"better": "green", "worse": "red", "mixed": "yellow", "error": "red"}
TITLE_WIDTH, CELL_WIDTH, BASELINE = 16, len("✗ 100%"), "baseline"


def comparison(record: Evaluation, width: int) -> RenderableType:
    """The table, and under it the models' ids. If the labels do not fit, the columns have steps or numbers."""
    models = models_of(record)
    baseline, candidates = [m for m in models if m.is_baseline], [m for m in models if not m.is_baseline]
    names = group_checks(models).failed
    labels = [BASELINE if model.is_baseline else escape(model.result.label) for model in models]
    if TITLE_WIDTH + sum(max(cell_len(label), len("undecided")) + 2 for label in labels) <= width:
        return paragraphs(_table(models, labels, names), _legend(models, None, width))
    by_step = has_steps(record) and all(len(str(model.result.step)) <= CELL_WIDTH for model in candidates)
    keys = {m.number: str(m.result.step) if by_step else f"#{m.number}" for m in candidates} | {0: BASELINE}
    count = max(1, (width - TITLE_WIDTH - len(BASELINE) - 1) // (CELL_WIDTH + 1))
    blocks = [baseline + candidates[start : start + count] for start in range(0, len(candidates), count)]
    corner = "step" if by_step else "candidate"
    tables = [_table(block, [keys[model.number] for model in block], names, corner) for block in blocks]
    return paragraphs(*tables, _legend(models, keys, width))


def _table(models: Sequence[Model], headings: Sequence[str], names: Sequence[str], corner: str = "") -> Table:
    """With a `corner`, the table is narrow, and leaves the verdicts to the legend."""
    results = [model.result for model in models]
    rows = [(name, [_rate(field_or_none(c := m.check(name), "rate"), c.verdict) for m in models]) for name in names]
    rows += [
        ("any check", [_rate(field_or_none(result, "failing_rate")) for result in results]),
        ("wins by judge", [_rate(r.judge.win_rate, r.judge.verdict) if r.HasField("judge") else None for r in results]),
        ("wins by people", [_rate(field_or_none(r.people, "win_ratio"), r.people.verdict) for r in results]),
        ("latency", [styled(latency(r.latency_seconds)) if r.HasField("latency_seconds") else None for r in results]),
        ("verdict", [] if corner else [_verdict(model) for model in models]),
    ]
    titles = Column(corner or "replies failing", max_width=TITLE_WIDTH, overflow="fold")
    columns = [Column(heading, justify="right", min_width=CELL_WIDTH, overflow="fold") for heading in headings]
    table = Table(titles, *columns, box=None, pad_edge=False, header_style="dim", padding=(0, 0, 0, 1 if corner else 2))
    for title, cells in rows:
        if any(cells):
            table.add_row(styled(title), *(cell or styled("-", "dim") for cell in cells))
    return table


def _legend(models: Sequence[Model], keys: dict[int, str] | None, width: int) -> Table:
    """Ids are for copying, so labels wrap first."""
    table = Table.grid(*(Column(overflow="fold") for _ in range(4 if keys else 2)), padding=(0, 2))
    table.columns[-1].no_wrap = all(len(model.result.submission_id) < 0.6 * width for model in models)
    for model in models:
        label, name = model.result.label, styled(model.result.submission_id, "dim")
        if keys:
            table.add_row(styled(keys[model.number], "dim"), styled(label), _verdict(model), name)
        else:
            table.add_row(styled(f"{label} ({BASELINE})" if model.is_baseline else label), name)
    return table


def _rate(share: float | None, verdict: str = "") -> Text | None:
    if share is None:
        return None
    return styled(SIGNS.get(verdict, "") + percent(share), STYLES.get(verdict, "" if share else "dim"))


def _verdict(model: Model) -> Text | None:
    verdict = "error" if model.result.error else model.result.verdict
    return styled(verdict, STYLES.get(verdict, "")) if verdict else None
