"""A submission's latency curve, drawn in the terminal."""

from rich.bar import Bar
from rich.console import Group, RenderableType
from rich.table import Column, Table

from greenroom.v1.submission_pb2 import Submission

HEADINGS = ("clients", "replies/s", "mean", "p50", "p90", "first token", "errors")
WIDTH = 24


def curve(record: Submission) -> RenderableType:
    """A bar for each point's mean latency. A line at the budget separates the points within it from the rest."""
    budget = record.latency_budget_seconds
    longest = max(budget, *(point.latency_mean for point in record.latencies))
    columns = [Column(heading, justify="right", no_wrap=True) for heading in HEADINGS]
    table = Table(*columns, Column("mean latency", no_wrap=True), box=None, pad_edge=False, header_style="dim")
    rows: list[list[RenderableType]] = []
    for point in record.latencies:
        times = (point.latency_mean, point.latency_p50, point.latency_p90, point.first_token_mean)
        colour = "red" if point.errors else "green" if point.latency_mean < budget else "yellow"
        cells = [str(point.batch_size), f"{point.throughput:.2f}", *(f"{time:.2f} s" for time in times)]
        bar = Bar(longest, 0, point.latency_mean, width=WIDTH, color=colour)
        rows.append([*cells, f"{point.errors}/{point.requests}", bar])
    line = "╌" * (round(WIDTH * budget / longest) - 1) + "┤"
    within = sum(point.latency_mean < budget for point in record.latencies)
    rows.insert(within, ["budget", "", f"{budget:.2f} s", "", "", "", "", line])
    for row in rows:
        table.add_row(*row)
    return Group(table, "", throughput(record))


def throughput(record: Submission) -> str:
    budget = record.latency_budget_seconds
    if record.HasField("throughput_3p7s"):
        return f"{record.throughput_3p7s:g} replies a second within {budget:g} s"
    return f"no throughput at {budget:g} s: the curve does not cross it without errors"
