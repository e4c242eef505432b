"""An evaluation's result: the verdict, the table, an example of each regression, and what to do next."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rich.console import Group, RenderableType
from rich.constrain import Constrain
from rich.table import Column, Table
from rich.text import Text

from greenroom.cli import output
from greenroom.cli.views import evaluation_status
from greenroom.cli.views.evaluation_table import comparison
from greenroom.cli.views.layout import excerpt, paragraphs, styled
from greenroom.core.formatting import duration
from greenroom.core.io.proto_json import enum_label
from greenroom.evals.report.models import Model, candidates_of, counted, group_checks, models_of, scope_of
from greenroom.evals.report.spans import bracketed
from greenroom.evals.summaries import percent
from greenroom.evals.verdicts import BETTER, UNDECIDED, WORSE, all_regress
from greenroom.v1.evaluation_pb2 import Evaluation

WIDTH = 100
REPLY_CHARACTERS, LINE_CHARACTERS = 170, 88
MAX_UNDECIDED = 3


def evaluation(record: Evaluation, files: Mapping[str, Path], is_best_inactive: bool) -> RenderableType:
    name, status = record.eval_id, enum_label(record, "status")
    if record.status == Evaluation.STATUS_RUNNING:
        return f"{name} is running: {evaluation_status.progress(record)}\nnext: `greenroom show {name} --wait`"
    width, took = min(WIDTH, output.console().width), f", in {duration(record.seconds)}" * record.HasField("seconds")
    heading = Group(
        _unwrapped(record.summary or f"{name} has no verdict.", "bold"),
        styled(f"{name}, {status}: {scope_of(record)}{took}", "dim"),
    )
    has_results = any(result.checks for result in record.results)
    evidence = [comparison(record, width), _lines(_key(record)), *_examples(record)] if has_results else []
    body = [part for part in (*evidence, _lines(_caveats(record))) if part]
    closing = [*(f"{flag}: {path}" for flag, path in files.items()), *_next_steps(record, files, is_best_inactive)]
    return paragraphs(heading, *(Constrain(part, width) for part in body), _lines(map(_unwrapped, closing)))


def _key(record: Evaluation) -> Iterator[Text]:
    """What the table leaves out, and what its signs mean."""
    groups = group_checks(models_of(record))
    if groups.passed:
        yield styled(f"No reply fails {', '.join(groups.passed)}.", "dim")
    if groups.unmeasured:
        yield styled(f"Not measured: {', '.join(groups.unmeasured)}.", "dim")
    if judge := max(result.judge.judge for result in record.results):
        yield styled(f"The judge is {judge}; a model as good as the baseline wins 50%.", "dim")
    if any(result.basis for result in record.results):
        yield styled("✗ is worse than the baseline, and ✓ is better. Other differences are undecided.", "dim")


def _examples(record: Evaluation) -> Iterator[RenderableType]:
    """One for each check with a regression, from the candidate that fails it most."""
    candidates = candidates_of(record)
    for name in group_checks(candidates).failed:
        if not (regressing := [model for model in candidates if model.check(name).verdict == WORSE]):
            continue
        worst = max(regressing, key=lambda model: model.check(name).rate)
        check, others = worst.check(name), f", and {counted(len(regressing) - 1, 'other')} too" * (len(regressing) > 1)
        rates = f"{percent(check.rate)} against {percent(check.baseline_rate)}"
        title = Text.assemble(styled(f"✗ {name}", "bold red"), styled(f" in {worst.result.label} ({rates}){others}"))
        yield Group(title, *map(_example, check.examples[:1]))


def _example(example: Evaluation.Example) -> Table:
    parts = bracketed(example, REPLY_CHARACTERS)
    reply = Text.assemble(*(styled(re.sub(r"\s*\n\s*", " ⏎ ", text), "red" if found else "") for text, found in parts))
    table = Table.grid(Column(style="dim"), Column(overflow="fold"), padding=(0, 2))
    table.add_row("  user", styled(excerpt(example.line, LINE_CHARACTERS)))
    table.add_row("  reply", reply or styled("no text", "dim"))
    table.add_row("  fault", styled(f"{example.finding.reason} ({excerpt(example.scene, 40)}, turn {example.turn})"))
    return table


def _caveats(record: Evaluation) -> Iterator[Text]:
    """What an undecided verdict could hide, differences that do not count, warnings and errors."""
    candidates = candidates_of(record)
    if len(candidates) > 1:  # the verdict's sentence says it of a single one
        yield from map(styled, _undecided(candidates))
    yield from (styled(note, "dim") for note in _notes(candidates))
    yield from (styled(f"warning: {warning}", "yellow") for warning in record.warnings)
    if record.HasField("error"):
        yield styled(f"error: {record.error.message}", "red")


def _undecided(candidates: Sequence[Model]) -> Iterator[str]:
    """What could hide. Candidates of which the same is true share a sentence."""
    labels: dict[str, list[str]] = {}
    for result in (model.result for model in candidates if model.result.verdict == UNDECIDED):
        labels.setdefault(result.summary, []).append(result.label)
    for summary, (first, *others) in [*labels.items()][:MAX_UNDECIDED]:
        yield f"{first} is {summary}." + f" The same holds for {counted(len(others), 'other')}." * bool(others)
    if len(labels) > MAX_UNDECIDED:
        yield "--report and --json say what could hide in the other undecided candidates."


def _notes(candidates: Sequence[Model]) -> list[str]:
    discounted = dict.fromkeys(check.name for model in candidates for check in model.result.checks if check.note)
    note = f"Some differences in {', '.join(discounted)} do not count, since they come only from broken replies."
    return [note] if discounted else []


def _next_steps(record: Evaluation, files: Mapping[str, Path], is_best_inactive: bool) -> Iterator[str]:
    name = record.eval_id
    if record.status != Evaluation.STATUS_DONE:
        yield f"next: `greenroom retry {name}` resumes it, and keeps the replies so far"
    elif any(result.verdict == BETTER for result in record.results):
        command = f"redeploy {record.best}` serves" if is_best_inactive else f"chat {record.best}` talks to"
        yield f"next: `greenroom {command} the best candidate"
    elif not record.HasField("baseline"):
        yield "next: add --baseline MODEL for a verdict; `greenroom redeploy ID` serves a new candidate"
    elif not all_regress(record):
        yield "next: play more scenes, or let people vote; `greenroom redeploy ID` serves a new candidate"
    elif "report" in files:
        yield "next: open the report to read the failing replies beside the baseline's"
    else:
        yield f"next: `greenroom show {name} --report report.html` shows the failing replies"


def _lines(lines: Iterator[Text]) -> Group | None:
    return Group(*listed) if (listed := [*lines]) else None


def _unwrapped(text: str, style: str = "") -> Text:
    """A line that only the terminal wraps, so that it can be searched for and copied."""
    return Text(output.escape(text), style, no_wrap=True, overflow="ignore")
