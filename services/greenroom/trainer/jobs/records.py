"""A job's record and the lines of its log. Nothing here does input or output."""

import os

from greenroom.core.errors import WrongState
from greenroom.core.io.proto_json import word
from greenroom.core.names import SHORT_ID, job_name
from greenroom.v1.job_pb2 import Job
from greenroom.v1.submission_pb2 import Event, Step

FIGURES = (
    ("step", "d"),
    ("epoch", ".2f"),
    ("loss", ".4f"),
    ("learning_rate", ".2e"),
    ("accuracy", ".3f"),
    ("gradient_norm", ".3g"),
    ("margin", "+.3f"),
    ("validation_loss", ".4f"),
    ("validation_accuracy", ".3f"),
)


def new_job(job_id: str, method: str, base_name: str, lineage: list[str], developer: str) -> Job:
    job = Job(name=job_name(job_id), job_id=job_id, method=method, lineage=lineage, developer_uid=developer)
    job.model_name, job.trace_id = f"{base_name[:24]}-{method}-{job_id[:6]}", os.urandom(16).hex()
    job.create_time.GetCurrentTime()
    return job


def is_active(job: Job) -> bool:
    return job.status in (Job.STATUS_QUEUED, Job.STATUS_RUNNING)


def stage_of(job: Job) -> str:
    return "train" if job.HasField("spec") else "merge"


def require(job: Job, verb: str, *allowed: Job.Status.ValueType) -> None:
    if job.status not in allowed:
        choices = " or ".join(word(Job(status=status), "status") for status in allowed)
        raise WrongState(f"job {job.job_id[:SHORT_ID]} is {word(job, 'status')}; to be {verb} it must be {choices}")


def change_status(job: Job, status: Job.Status.ValueType, reason: str, level: str = "info") -> list[Event]:
    job.status = status
    job.ClearField("progress")
    return [Event(level=level, message=f"{word(job, 'status')}: {reason}")]


def step_line(step: Step) -> Event:
    fields = Step.DESCRIPTOR.fields_by_name
    known = [(name, form) for name, form in FIGURES if not fields[name].has_presence or step.HasField(name)]  # type: ignore[arg-type]
    text = "  ".join(f"{name.replace('_', ' ')} {getattr(step, name):{form}}" for name, form in known)
    return Event(message=text, metrics=step)
