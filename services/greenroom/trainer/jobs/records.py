"""Creating a job's record and changing its status, without any input or output."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from greenroom.core.errors import WrongState
from greenroom.core.io.proto_json import enum_label
from greenroom.core.names import SHORT_ID, JobName
from greenroom.v1.job_pb2 import Job
from greenroom.v1.submission_pb2 import Event
from greenroom.v1.trainer_pb2 import Order

Change = Callable[[Order], list[Event]]
"""Edits a stored job, and returns the events to log."""


class CheckedJob(NamedTuple):
    """A job that has passed preflight, and is ready to be queued."""

    order: Order
    summary: str  # for the first line of its log
    artifacts: list[str]  # the digests of the artifacts that it reads
    examples: Path | None = None  # the folder with its prepared data


def new_job(job_id: str, method: str, base_name: str, lineage: list[str], developer: str) -> Job:
    job = Job(name=JobName(job_id), job_id=job_id, method=method, lineage=lineage, developer_uid=developer)
    job.model_name, job.trace_id = f"{base_name[:24]}-{method}-{job_id[:6]}", os.urandom(16).hex()
    job.create_time.GetCurrentTime()
    return job


def is_active(job: Job) -> bool:
    return job.status in (Job.STATUS_QUEUED, Job.STATUS_RUNNING)


def require_status(job: Job, verb: str, *allowed: Job.Status.ValueType) -> None:
    if job.status not in allowed:
        choices = " or ".join(enum_label(Job(status=status), "status") for status in allowed)
        status = enum_label(job, "status")
        raise WrongState(f"job {job.job_id[:SHORT_ID]} is {status}; to be {verb} it must be {choices}")


def change_status(job: Job, status: Job.Status.ValueType, reason: str, level: str = "info") -> list[Event]:
    job.status = status
    job.ClearField("progress")
    return [Event(level=level, message=f"{enum_label(job, 'status')}: {reason}")]
