"""A trace as a tree of bars on one time axis."""

from collections import defaultdict
from collections.abc import Iterator

from rich.bar import Bar
from rich.console import Group, RenderableType
from rich.table import Column, Table

from greenroom.cli.views.layout import styled
from greenroom.v1.gateway_pb2 import Trace
from greenroom.v1.submission_pb2 import Span

PALETTE = ("blue", "magenta", "yellow", "cyan", "green", "bright_blue")
BAR_COLUMNS = 40


def waterfall(trace: Trace) -> RenderableType:
    if not trace.spans:
        return f"trace {trace.trace_id} has no spans: it has only just begun, or is no longer kept"
    starts = {span.span_id: span.start_time.ToNanoseconds() / 1e9 for span in trace.spans}
    origin = min(starts.values())
    length = max(starts[span.span_id] + span.seconds for span in trace.spans) - origin or 1
    services = list(dict.fromkeys(span.service for span in trace.spans))
    columns = (Column("step", no_wrap=True), Column("service"), Column("seconds", justify="right"))
    timeline = Column(f"0 to {length:.1f} s", max_width=BAR_COLUMNS)
    table = Table(*columns, timeline, box=None, pad_edge=False, header_style="dim")
    for depth, calls in _tree(list(trace.spans)):
        span, last = calls[0], calls[-1]
        colour = "red" if span.error else PALETTE[services.index(span.service) % len(PALETTE)]
        begin, min_width = starts[span.span_id] - origin, length / BAR_COLUMNS / 4
        end = max(starts[last.span_id] - origin + last.seconds, begin + min_width)
        seconds = f"{sum(call.seconds for call in calls):.3f}" if span.HasField("seconds") else "unfinished"
        suffix = " (failed)" if span.error else f" ({len(calls)} calls)" if calls[1:] else ""
        name = "  " * depth + span.name.rpartition("/")[2] + suffix
        table.add_row(name, styled(span.service, colour), seconds, Bar(length + min_width, begin, end, color=colour))
    return Group(table, styled(f"trace {trace.trace_id}", "dim"))


def _tree(spans: list[Span]) -> Iterator[tuple[int, list[Span]]]:
    """Yields each row's depth and spans, parents first. Repeats of a successful call without children share a row."""
    known, parents = {span.span_id for span in spans}, {span.parent_span_id for span in spans}
    children = defaultdict[str, dict[object, list[Span]]](dict)
    for span in spans:
        is_simple = span.span_id not in parents and span.HasField("seconds") and not span.error
        rows = children[span.parent_span_id if span.parent_span_id in known else ""]
        rows.setdefault((span.service, span.name) if is_simple else span.span_id, []).append(span)

    def below(parent: str, depth: int) -> Iterator[tuple[int, list[Span]]]:
        for calls in children[parent].values():
            yield depth, calls
            yield from below(calls[0].span_id, depth + 1)

    return below("", 0)
