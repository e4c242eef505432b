"""Views of evaluations that need no statistics: their list, and the progress of one that runs."""

from collections.abc import Iterable

from rich.console import RenderableType

from greenroom.cli.views.layout import excerpt, local_time, sparse_table
from greenroom.core.formatting import duration
from greenroom.core.io.proto_json import enum_label
from greenroom.v1.evaluation_pb2 import Evaluation


def evaluations(records: Iterable[Evaluation]) -> RenderableType | None:
    rows = [
        {
            "evaluation": record.eval_id,
            "status": enum_label(record, "status"),
            "candidates": len(record.results),
            "scenes": record.num_scenes,
            "created": local_time(record.create_time),
            "verdict": excerpt(record.summary or record.error.message or progress(record), 60),
        }
        for record in records
    ]
    return sparse_table(rows)


def progress(record: Evaluation, brief: bool = False) -> str:
    """Such as `playing checkpoint-200, 120 of 600, about 4 min left`. The `brief` form fits beside a bar."""
    activity, done, total = record.progress.activity or "starting", record.progress.done, record.progress.total
    parts = [excerpt(activity, 26)] if brief else [activity, f"{done:,} of {total:,}" if total else ""]
    if record.HasField("seconds_left"):
        parts.append(f"about {duration(record.seconds_left)} left")
    return ", ".join(filter(None, parts))
