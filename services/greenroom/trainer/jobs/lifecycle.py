"""Creating, retrying, cancelling and tearing down jobs.

create ► queued ⇄ running ► done ──────────────┬► torndown
           └─── retry ─── failed, cancelled ───┘
"""

import asyncio
import contextlib

from greenroom.core.aio.loops import for_each
from greenroom.core.errors import Unavailable
from greenroom.core.names import root_span_id
from greenroom.rpc.server import Host
from greenroom.stores.artifacts import draft_of
from greenroom.trainer.jobs.artifacts import UNTIL_DONE, UNTIL_TEARDOWN, JobArtifacts
from greenroom.trainer.jobs.kinds.registry import kind_of
from greenroom.trainer.jobs.records import Change, CheckedJob, change_status, is_active, require_status
from greenroom.trainer.jobs.repository import JobRepository
from greenroom.v1.job_pb2 import Job
from greenroom.v1.submission_pb2 import Event
from greenroom.v1.trainer_pb2 import Order

STOPPED = (Job.STATUS_FAILED, Job.STATUS_CANCELLED)


class JobLifecycle:
    def __init__(self, host: Host, repository: JobRepository) -> None:
        self._host, self._repository = host, repository
        self.locks = host.locks("jobs")
        self.hub_tokens: dict[str, str] = {}  # of active jobs, by id; never stored

    async def create(self, checked: CheckedJob, hub_token: str) -> Order:
        """Queues a job. If it exists already, it is returned if active or done, and resumed if stopped."""
        new, job_id = checked.order, checked.order.job.job_id
        async with self.locks[job_id]:
            earlier = await self._repository.find(job_id) or Order()
            if is_active(earlier.job):
                return earlier
            if earlier.job.status == Job.STATUS_DONE:
                return await self._repository.update(job_id, _mark_requested)
            if earlier.job.status == Job.STATUS_TORNDOWN:
                await self._release_files(earlier)
                await self._repository.clear_log(job_id)
            await self._store_inputs(checked)
            if earlier.job.status in STOPPED:
                return await self._queue(job_id, hub_token, lambda order: _resume(order, new))
            new.token = earlier.token  # a fencing token must never repeat
            return await self._queue(job_id, hub_token, lambda order: _start(order, checked.summary), initial=new)

    async def retry(self, job_id: str, hub_token: str) -> Order:
        def change(order: Order) -> list[Event]:
            require_status(order.job, "retried", *STOPPED)
            return change_status(order.job, Job.STATUS_QUEUED, "retried on request")

        async with self.locks[job_id]:
            return await self._queue(job_id, hub_token, change)

    async def cancel(self, job_id: str) -> Order:
        def change(order: Order) -> list[Event]:
            if order.job.status == Job.STATUS_CANCELLED:
                return []
            require_status(order.job, "cancelled", Job.STATUS_QUEUED, Job.STATUS_RUNNING)
            return change_status(order.job, Job.STATUS_CANCELLED, "on request")

        async with self.locks[job_id]:
            return await self.update(job_id, change)

    async def teardown(self, job_id: str) -> Order:
        def change(order: Order) -> list[Event]:
            if order.job.status == Job.STATUS_TORNDOWN:
                return []
            require_status(order.job, "torn down", Job.STATUS_DONE, *STOPPED)
            for field in ("output", "artifact", "adapter", "checkpoints", "error"):
                order.job.ClearField(field)
            order.releasing = True
            return change_status(order.job, Job.STATUS_TORNDOWN, "on request")

        async with self.locks[job_id]:
            return await self.update(job_id, change)

    async def update(self, job_id: str, change: Change) -> Order:
        """Applies a change that may end a job, and cleans up if it does. The caller holds the job's lock."""

        def change_and_end_trace(order: Order) -> list[Event]:
            events, job = change(order), order.job
            if not is_active(job) and not order.has_ended:
                order.has_ended, span = True, (kind_of(order).stage, job.trace_id, root_span_id(job.trace_id))
                self._host.telemetry.end_root(*span, job.create_time.ToNanoseconds(), job.error.message)
            return events

        order = await self._repository.update(job_id, change_and_end_trace)
        if not is_active(order.job):
            self.hub_tokens.pop(job_id, None)
        with contextlib.suppress(Unavailable):  # `finish_releases` tries again
            await self._release_files(order)
        return order

    async def finish_releases(self) -> None:
        """Releases the files of jobs whose clean-up was cut short by a crash or an outage."""

        async def finish(job_id: str) -> None:
            if not self.locks.is_held_here(job_id):
                async with self.locks[job_id]:
                    await self.update(job_id, lambda _: [])

        await for_each(
            [order.job.job_id for order in await self._repository.with_work_left() if order.releasing], finish
        )

    async def _release_files(self, order: Order) -> None:
        def change(stored: Order) -> list[Event]:
            stored.releasing = False
            return []

        if order.releasing:
            await JobArtifacts(self._host.peers, order.job.job_id).release_unneeded(order.job.status)
            await self._repository.update(order.job.job_id, change)

    async def _store_inputs(self, checked: CheckedJob) -> None:
        files = JobArtifacts(self._host.peers, checked.order.job.job_id)
        for digest in checked.artifacts:
            await files.hold(digest)
        if checked.examples:
            draft = await asyncio.to_thread(draft_of, checked.examples, self._host.settings)
            lifetime = UNTIL_TEARDOWN if kind_of(checked.order).keeps_examples else UNTIL_DONE
            checked.order.examples = (await files.commit(draft, lifetime)).digest

    async def _queue(self, job_id: str, hub_token: str, change: Change, initial: Order | None = None) -> Order:
        def change_and_reset(order: Order) -> list[Event]:
            events = change(order)
            kind_of(order).on_queued(order)
            order.ClearField("start_time")
            order.job.ClearField("error")
            self.hub_tokens[job_id] = hub_token
            self._host.telemetry.traces.keep(order.job.trace_id)
            return events + _mark_requested(order)

        return await self._repository.update(job_id, change_and_reset, initial)


def _mark_requested(order: Order) -> list[Event]:
    order.job.request_time.GetCurrentTime()
    return []


def _start(order: Order, summary: str) -> list[Event]:
    warnings = [Event(level="warning", message=warning) for warning in order.job.data.warnings]
    return change_status(order.job, Job.STATUS_QUEUED, summary) + warnings


def _resume(order: Order, new: Order) -> list[Event]:
    """A stopped job keeps its progress, and takes the new request's model locations and device settings."""
    del order.inputs[:]
    order.MergeFrom(Order(inputs=new.inputs, job=Job(memory_bytes=new.job.memory_bytes)))
    kind_of(order).update_request(order.job, new.job)
    return change_status(order.job, Job.STATUS_QUEUED, "asked for again")
