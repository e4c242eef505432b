"""Connecting to the mesh, and finding the records that a command refers to."""

import contextlib
import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from greenroom.core.errors import Forbidden, Unavailable
from greenroom.core.names import JobName

if TYPE_CHECKING:
    from greenroom.client import Client
    from greenroom.core.settings import Settings
    from greenroom.v1.evaluation_pb2 import Evaluation
    from greenroom.v1.job_pb2 import Job
    from greenroom.v1.submission_pb2 import Submission

T = TypeVar("T")


def settings(**overrides: Any) -> "Settings":
    from greenroom.core.settings import load_settings

    return load_settings(**overrides)


def connect() -> "Client":
    from greenroom.client import Client

    return Client()


def submission_or_latest(client: "Client", submission_id: str | None) -> str:
    """By default, the newest that is deployed or pending: an evaluation leaves newer ones that are inactive."""
    if submission_id is not None:
        return submission_id
    serving = (each for each in client.submissions() if each.status in (each.STATUS_DEPLOYED, each.STATUS_PENDING))
    return (next(serving, None) or client.latest()).submission_id


def latest_id(
    client: "Client",
    submissions: "Iterable[Submission]",
    jobs: "Iterable[Job]",
    evaluations: "Iterable[Evaluation]" = (),
) -> str:
    """The id of the newest of these records and all panels, or "". Each list is newest first."""
    times = {record.submission_id: record.create_time for record in itertools.islice(submissions, 1)}
    times |= {record.eval_id: record.create_time for record in itertools.islice(evaluations, 1)}
    times |= {job.job_id: job.request_time for job in from_trainer(jobs, 1)}
    times |= {panel.panel_id: panel.request_time for panel in from_trainer(client.panels(1), 1)}
    return max(times, key=lambda key: times[key].ToNanoseconds(), default="")


def from_trainer(records: Iterable[T], limit: int | None) -> list[T]:
    """Lists jobs or panels. The list is empty if the mesh runs without a trainer."""
    with contextlib.suppress(Unavailable):
        return [*itertools.islice(records, limit)]
    return []


def readable_submissions(client: "Client") -> "list[Submission]":
    """All submissions, or none for a voter, who may not list them."""
    with contextlib.suppress(Forbidden):
        return [*client.submissions()]
    return []


def job_digest(model: str) -> str:
    """If `model` is a job's id, the digest of the job's result in the store. Otherwise ""."""
    if not JobName.matches(model):
        return ""
    from greenroom.rpc.jobs import output_of

    return output_of(connect().job(model, brief=True))
