"""The parts that views are made of: styled text, tables, log lines and times."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC

from google.protobuf.timestamp_pb2 import Timestamp
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from greenroom.cli.output import escape
from greenroom.v1.submission_pb2 import Event

COLOURS = {
    **dict.fromkeys(("deployed", "done", "serving", "ready"), "green"),
    **dict.fromkeys(("pending", "queued", "running", "starting", "paused", "warning"), "yellow"),
    **dict.fromkeys(("failed", "parked", "unreachable", "error"), "red"),
}


def styled(text: str, style: str = "") -> Text:
    """Use this instead of Text: the console escapes control characters only in plain strings."""
    return Text(escape(text), style)


def paragraphs(*parts: RenderableType | None) -> Group:
    """Stacks the parts that are not empty, with a blank line between them."""
    return Group(*[line for part in parts if part for line in ("", part)][1:])


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """Shows None as a dash, and a status in its colour."""
    columns = [Column(heading, overflow="fold") for heading in headings]
    shown = Table(*columns, box=None, pad_edge=False, header_style="dim", show_header=any(c.header for c in columns))
    for row in rows:
        shown.add_row(*(styled("-" if cell is None else str(cell), COLOURS.get(str(cell), "")) for cell in row))
    return shown


def sparse_table(rows: Sequence[Mapping[str, object]]) -> Table | None:
    """A table of rows that are keyed by heading. A column of only None is left out, and no rows give no table."""
    headings = [heading for heading in (rows[0] if rows else ()) if any(row[heading] is not None for row in rows)]
    return table(headings, ([row[heading] for heading in headings] for row in rows)) if rows else None


def facts(values: Mapping[str, object]) -> Table:
    """A list of labelled values. Empty ones are left out."""
    shown = table(("", ""), ((label, value) for label, value in values.items() if value))
    shown.columns[0].style = "dim"
    return shown


def log_line(event: Event, with_stage: bool = True) -> Text:
    prefix = styled(f"{event.number:>3} {local_time(event.time, '%H:%M:%S')} ", "dim")
    stage = styled(f"{event.stage:<15} " if with_stage else "", "bold")
    return Text.assemble(prefix, stage, styled(event.message, COLOURS.get(event.level, "")))


def local_time(time: Timestamp, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return time.ToDatetime(UTC).astimezone().strftime(pattern)


def number(value: float | None, pattern: str) -> str | None:
    return None if value is None else format(value, pattern)


def excerpt(text: str, width: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 1] + "…"
