"""What users do to a job.

create ► queued ⇄ running ► done ──────────────┬► torndown
           └─── retry ─── failed, cancelled ───┘
"""

import asyncio
import contextlib

from greenroom.core.errors import Unavailable
from greenroom.core.names import root_span_id
from greenroom.rpc.server import Host
from greenroom.stores.artifacts import draft_of
from greenroom.trainer.jobs.artifacts import LASTING, WORKING, JobArtifacts
from greenroom.trainer.jobs.kinds import chain_fault_policy as fault_policy
from greenroom.trainer.jobs.records import change_status, is_active, require, stage_of
from greenroom.trainer.jobs.repository import Change, JobRepository
from greenroom.trainer.preflight.checks import CheckedJob
from greenroom.v1.job_pb2 import Job
from greenroom.v1.submission_pb2 import Event
from greenroom.v1.trainer_pb2 import Order

STOPPED = (Job.STATUS_FAILED, Job.STATUS_CANCELLED)


class JobLifecycle:
    def __init__(self, host: Host, repository: JobRepository) -> None:
        self._host, self._repository = host, repository
        self.locks = host.locks("jobs")
        self.hub_tokens: dict[str, str] = {}  # by job, while it is active, and in memory only

    async def create(self, checked: CheckedJob, hub_token: str) -> Order:
        job_id = checked.order.job.job_id
        async with self.locks[job_id]:
            earlier = await self._repository.find(job_id)
            if earlier and checked.order.chain.num_rounds > earlier.chain.num_rounds:
                earlier = await self._repository.update(job_id, lambda order: _lengthen(order, checked.order))
                self.hub_tokens[job_id] = hub_token
            if earlier and is_active(earlier.job):
                return earlier
            if earlier and earlier.job.status == Job.STATUS_DONE:
                return await self._repository.update(job_id, _asked_for)
            if earlier and earlier.job.status == Job.STATUS_TORNDOWN:
                await self._release(earlier)
                await self._repository.forget_log(job_id)
            await self._store(checked)
            return await self._queue(job_id, hub_token, lambda order: _take_over(order, checked))

    async def retry(self, job_id: str, hub_token: str) -> Order:
        def change(order: Order) -> list[Event]:
            require(order.job, "retried", *STOPPED)
            return change_status(order.job, Job.STATUS_QUEUED, "retried on request")

        async with self.locks[job_id]:
            return await self._queue(job_id, hub_token, change)

    async def cancel(self, job_id: str) -> Order:
        def change(order: Order) -> list[Event]:
            if order.job.status == Job.STATUS_CANCELLED:
                return []
            require(order.job, "cancelled", Job.STATUS_QUEUED, Job.STATUS_RUNNING)
            return change_status(order.job, Job.STATUS_CANCELLED, "on request")

        async with self.locks[job_id]:
            return await self.update(job_id, change)

    async def teardown(self, job_id: str) -> Order:
        def change(order: Order) -> list[Event]:
            if order.job.status == Job.STATUS_TORNDOWN:
                return []
            require(order.job, "torn down", Job.STATUS_DONE, *STOPPED)
            for field in ("output", "artifact", "adapter", "checkpoints", "error"):
                order.job.ClearField(field)
            order.releasing = True
            return change_status(order.job, Job.STATUS_TORNDOWN, "on request")

        async with self.locks[job_id]:
            return await self.update(job_id, change)

    async def update(self, job_id: str, change: Change) -> Order:
        """Applies a change that may end a job, and cleans up if it has. The caller holds the job's lock."""

        def and_trace(order: Order) -> list[Event]:
            lines, job = change(order), order.job
            if not is_active(job) and not order.has_ended:
                order.has_ended, ids = True, (job.trace_id, root_span_id(job.trace_id))
                self._host.telemetry.end_root(stage_of(job), *ids, job.create_time.ToNanoseconds(), job.error.message)
            return lines

        order = await self._repository.update(job_id, and_trace)
        if not is_active(order.job):
            self.hub_tokens.pop(job_id, None)
        with contextlib.suppress(Unavailable):  # it stays unsettled, and is tried again
            await self._release(order)
        return order

    async def _release(self, order: Order) -> None:
        def change(stored: Order) -> list[Event]:
            stored.releasing = False
            return []

        if order.releasing:
            await JobArtifacts(self._host.peers, order.job.job_id).release_unneeded(order.job.status)
            await self._repository.update(order.job.job_id, change)

    async def _store(self, checked: CheckedJob) -> None:
        files = JobArtifacts(self._host.peers, checked.order.job.job_id)
        for digest in checked.artifacts:
            await files.hold(digest)
        if checked.examples:
            draft = await asyncio.to_thread(draft_of, checked.examples, self._host.settings)
            lifetime = LASTING if checked.order.HasField("panel") else WORKING  # chains outlast their base's work
            checked.order.examples = (await files.commit(draft, lifetime)).digest

    async def _queue(self, job_id: str, hub_token: str, change: Change) -> Order:
        def afresh(order: Order) -> list[Event]:
            lines = change(order)
            order.faults = 0
            if order.HasField("panel"):
                fault_policy.note_progress(order.panel, order.chain.arm, device="")
            order.ClearField("start_time")
            order.job.ClearField("error")
            self.hub_tokens[job_id] = hub_token
            self._host.telemetry.traces.keep(order.job.trace_id)
            return lines + _asked_for(order)

        return await self._repository.update(job_id, afresh)


def _asked_for(order: Order) -> list[Event]:
    order.job.request_time.GetCurrentTime()
    return []


def _lengthen(order: Order, new: Order) -> list[Event]:
    order.chain.num_rounds, reason = new.chain.num_rounds, f"now {new.chain.num_rounds} rounds"
    if order.job.status == Job.STATUS_DONE:
        return change_status(order.job, Job.STATUS_QUEUED, reason)
    return [Event(message=reason)]


def _take_over(order: Order, checked: CheckedJob) -> list[Event]:
    """A stopped job keeps what it has done, and takes the new request's places and devices."""
    new, job = checked.order, order.job
    if job.status in STOPPED:
        del order.inputs[:]
        order.inputs.extend(new.inputs)
        job.MergeFrom(Job(memory_bytes=new.job.memory_bytes, spec=new.job.spec if job.HasField("spec") else None))
        if job.HasField("recipe"):
            job.recipe.CopyFrom(new.job.recipe)
        return change_status(job, Job.STATUS_QUEUED, "asked for again")
    new.token = order.token  # which must never repeat
    order.CopyFrom(new)
    warnings = [Event(level="warning", message=warning) for warning in new.job.data.warnings]
    return change_status(order.job, Job.STATUS_QUEUED, checked.summary) + warnings
