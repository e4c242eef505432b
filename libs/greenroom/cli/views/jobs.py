"""Views of training jobs and merges, and of their queue."""

from collections.abc import Iterable

from rich.console import RenderableType

from greenroom.cli.views.layout import facts, local_time, paragraphs, sparse_table, table
from greenroom.core.formatting import byte_size
from greenroom.core.io.proto_json import enum_label, to_document
from greenroom.core.names import SHORT_ID, JobName
from greenroom.v1.job_pb2 import Job, Queue

SHOWN_SETTINGS = ("max_steps", "batch_size", "learning_rate", "lora_rank", "beta", "gamma", "max_length", "seed")


def job(record: Job) -> RenderableType:
    spec, data, last = to_document(record.spec), record.data, record.last_step
    needs = record.memory_bytes
    validated = [step for step in record.history if step.HasField("validation_loss")]
    values = {
        "job": record.job_id,
        "status": enum_label(record, "status") if record.status else "preflight found no faults",
        "method": record.method,
        "made from": ", ".join(map(_shortened, record.lineage)),
        "settings": ", ".join(f"{key} {spec[key]:g}" for key in SHOWN_SETTINGS if spec[key] is not None),
        "data": data.rows
        and f"{data.training_examples} examples and {data.validation_examples} for validation, {data.tokens:,} tokens; "
        f"{data.truncated} truncated, {data.skipped} skipped",
        "memory": data.rows and f"about {byte_size(needs['cpu'])} on a CPU, {byte_size(needs['cuda'])} on a GPU",
        "worker": record.worker and f"{record.worker} ({', '.join(record.devices)}), for {record.seconds:.1f} s",
        "progress": record.status != Job.STATUS_DONE and _progress(record),
        "loss": record.history and f"{record.history[0].loss:.4f} to {last.loss:.4f}",
        "validation": validated
        and f"loss {validated[-1].validation_loss:.4f}, accuracy {validated[-1].validation_accuracy:.3f}",
        "checkpoint": record.checkpoints and f"after {record.checkpoints[-1].steps} steps",
        "output": record.output,
        "error": record.error.message,
    }
    return facts(values)


def jobs(records: Iterable[Job]) -> RenderableType | None:
    rows = [
        {
            "job": record.job_id[:SHORT_ID],
            "status": enum_label(record, "status"),
            "method": record.method,
            "progress": _progress(record) or None,
            "loss": f"{record.last_step.loss:.4f}" if record.HasField("last_step") else None,
            "created": local_time(record.create_time),
            "model": record.model_name,
        }
        for record in records
    ]
    return sparse_table(rows)


def queue(state: Queue) -> RenderableType:
    rows = (
        (
            worker.name,
            device.name,
            "busy" if device.busy else "idle",
            byte_size(device.memory_bytes),
            device.description,
        )
        for worker in state.workers
        for device in worker.devices
    )
    workers = table(("worker", "device", "state", "memory", "description"), rows)
    no_workers = "there are no workers; `greenroom worker` starts one"
    return paragraphs(jobs(state.jobs) or "no job is queued or running", workers if state.workers else no_workers)


def _progress(record: Job) -> str:
    steps = f"{record.last_step.step + 1}/{record.spec.max_steps}" if record.HasField("last_step") else ""
    return ", ".join(part for part in (steps, record.progress.activity) if part and part != "training")


def _shortened(entry: str) -> str:
    """An entry of a lineage, with only the start of its job id or digest."""
    if JobName.matches(entry):
        return entry[:SHORT_ID]
    name, mark, digest = entry.rpartition("@sha256:")
    return name + mark + digest[:SHORT_ID] if mark else entry
