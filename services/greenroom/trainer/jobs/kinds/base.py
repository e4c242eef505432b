"""What the queue needs to know about a kind of job, with the defaults for a job that stands alone."""

import abc
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from greenroom.core.formatting import byte_size
from greenroom.core.names import uri_to_path
from greenroom.trainer.jobs.records import Change, change_status
from greenroom.v1.job_pb2 import Job, Worker
from greenroom.v1.resources_pb2 import Artifact
from greenroom.v1.submission_pb2 import Event, Failure
from greenroom.v1.trainer_pb2 import News, Order

if TYPE_CHECKING:  # a job's process imports this module, and should not have to load SQLAlchemy
    from greenroom.core.db.records import Transaction


class FailedAttempt(NamedTuple):
    stopped: News.Stopped
    may_retry: bool  # the error is transient, and the retry policy allows another attempt
    worker_lost: bool  # the worker went silent or restarted, and reported no error
    live_devices: Collection[str]  # the labels of all live workers' devices


class JobKind(abc.ABC):
    """The `on_` methods edit the order inside its transaction, and return the events to log."""

    name: ClassVar[str]
    stage: ClassVar[str]  # what errors and traces call the work
    entry_point: ClassVar[str]  # `module:function`, which the job's process calls with a JobContext
    environment: ClassVar[dict[str, str]] = {}  # variables for the job's process
    uses_gpu: ClassVar[bool] = True
    keeps_examples: ClassVar[bool] = False  # whether its prepared data is kept once it is done

    @abc.abstractmethod
    def update_request(self, job: Job, requested: Job) -> None:
        """Copies into a stopped job those settings of a repeated request that are not part of its id."""

    def parent_id(self, order: Order) -> str | None:
        """The job under which this one is listed. Its worker is given that job too."""
        return None

    def usable_devices(
        self, order: Order, parent: Order | None, worker: Worker, live_devices: Collection[str]
    ) -> Sequence[Worker.Device]:
        """The worker's devices on which the job may start now, if they have the memory."""
        return worker.devices

    def apply(self, change: Change, order: Order, transaction: "Transaction[Order]") -> list[Event]:
        """Wraps every change to the job. Override it to write to other jobs in the same transaction."""
        return change(order)

    def on_queued(self, order: Order) -> None:
        """A user has created or retried the job, so its earlier failures no longer count."""
        order.faults = 0

    def on_update(self, order: Order, update: News, artifacts: list[Artifact]) -> list[Event]:
        """Records an update that only this kind of job sends."""
        return []

    def on_result(self, order: Order, artifacts: list[Artifact]) -> list[Event]:
        """`artifacts` are the model and then its adapter. Either may be missing."""
        job, order.releasing, size = order.job, True, ""
        for field in ("checkpoints", "artifact", "adapter"):
            job.ClearField(field)
        if artifacts:
            model, *adapter = artifacts
            job.MergeFrom(Job(output=uri_to_path(model.uri), artifact=model, adapter=adapter[0] if adapter else None))
            size = f"{byte_size(model.size_bytes)} "
        return change_status(job, Job.STATUS_DONE, f"{size}in {job.seconds:.1f} s")

    def on_failure(self, order: Order, attempt: FailedAttempt) -> list[Event]:
        """Queues the job again, or fails it."""
        job, failure, cause = order.job, attempt.stopped.failure, attempt.stopped.failure.message
        if attempt.may_retry:
            return change_status(job, Job.STATUS_QUEUED, cause, "warning")
        if attempt.stopped.is_passing:
            cause = f"{order.faults} tries made no progress; in the last, {cause}"
        if job.checkpoints:
            cause += f". The checkpoint after {job.checkpoints[-1].steps} steps is kept"
        job.error.CopyFrom(Failure(stage=self.stage, message=cause, faults=failure.faults))
        return change_status(job, Job.STATUS_FAILED, cause, "error")
