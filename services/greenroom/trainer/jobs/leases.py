"""Job leases. A worker claims one and renews it with each report; it expires if the worker goes silent.

Each lease has a fencing token, so a worker that has lost its lease can no longer change the job.
"""

import asyncio
import contextlib
from collections.abc import Callable, Collection

from greenroom.core.aio.loops import for_each
from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import Aborted
from greenroom.core.io.proto_json import enum_label
from greenroom.core.settings import Settings
from greenroom.trainer.jobs.kinds.base import FailedAttempt
from greenroom.trainer.jobs.kinds.registry import kind_of
from greenroom.trainer.jobs.lifecycle import JobLifecycle
from greenroom.trainer.jobs.placement import devices_for
from greenroom.trainer.jobs.records import change_status
from greenroom.trainer.jobs.repository import QUEUE, JobRepository
from greenroom.trainer.jobs.worker_registry import WorkerRegistry
from greenroom.trainer.tables import jobs
from greenroom.v1.job_pb2 import Job, Worker
from greenroom.v1.submission_pb2 import Event, Failure
from greenroom.v1.trainer_pb2 import Claim, ClaimJobRequest, News, Order

LONG_POLL_SECONDS = 1.5


class Leases:
    def __init__(
        self,
        settings: Settings,
        repository: JobRepository,
        lifecycle: JobLifecycle,
        registry: WorkerRegistry,
        clock: Callable[[], float],
    ) -> None:
        self._repository, self._lifecycle, self._registry, self._clock = repository, lifecycle, registry, clock
        self._seconds, self._retries = settings.job_lease_seconds, RetryPolicy.for_restarts(settings)

    async def claim(self, request: ClaimJobRequest) -> Claim:
        """Leases the oldest job that the worker can run. Returns an empty claim if none turns up in time."""
        deadline, changes = asyncio.get_running_loop().time() + LONG_POLL_SECONDS, self._repository.changes(QUEUE)
        await self._registry.register(request.worker)
        await anext(changes)
        while not (claim := await self._claim_oldest(request.worker, request.running)):
            try:
                async with asyncio.timeout_at(deadline):
                    await anext(changes)
            except TimeoutError:
                return Claim()
        return claim

    def renew(self, order: Order, token: int) -> None:
        require_lease(order, token)
        before = order.renew_time.ToNanoseconds()
        order.renew_time.FromNanoseconds(self._now())
        order.job.seconds += (order.renew_time.ToNanoseconds() - before) / 1e9

    async def expire(self) -> None:
        """Revokes the leases that were not renewed in time. Time during a database outage does not count."""

        async def check(order: Order) -> None:
            is_late = self._now() > order.renew_time.ToNanoseconds() + self._seconds * 1e9
            is_reporting = self._lifecycle.locks.is_held_here(order.job.job_id)
            if is_late and not is_reporting and self._repository.database.has_been_steady(self._seconds):
                await self._revoke(order, f"{order.job.worker} was silent for {self._seconds:g} s")

        running = [order for order in await self._repository.with_work_left() if order.job.status == Job.STATUS_RUNNING]
        await for_each(running, check, lambda order: order.job.name)

    def release(
        self, order: Order, stopped: News.Stopped, live_devices: Collection[str], worker_lost: bool = False
    ) -> list[Event]:
        """Ends a lease without a result. After a failure, the job's kind decides whether it is retried."""
        if not stopped.HasField("failure"):
            return change_status(order.job, Job.STATUS_QUEUED, f"{order.job.worker} has left")
        order.faults += 1
        order.start_time.FromNanoseconds(self._now() + int(self._retries.delay(order.faults) * 1e9))
        may_retry = stopped.is_passing and order.faults < self._retries.max_attempts
        return kind_of(order).on_failure(order, FailedAttempt(stopped, may_retry, worker_lost, live_devices))

    async def _claim_oldest(self, worker: Worker, running: Collection[str]) -> Claim | None:
        not_leased_to_others = jobs.c.worker.is_(None) | (jobs.c.worker == worker.name)
        candidates = await self._repository.with_work_left(not_leased_to_others, jobs.c.job_id.not_in([*running]))
        live_devices = await self._registry.live_devices() if candidates else []
        for order in candidates:
            job, kind = order.job, kind_of(order)
            if job.status == Job.STATUS_RUNNING and job.worker == worker.name:
                await self._revoke(order, f"{worker.name} has restarted")
            if not self._is_due(order):
                continue
            parent = await self._repository.find(parent_id) if (parent_id := kind.parent_id(order)) else None
            if not devices_for(job, usable := kind.usable_devices(order, parent, worker, live_devices)):
                continue
            if not (devices := devices_for(job, [device for device in usable if not device.busy])):
                break  # later jobs wait too, or they would starve one that needs many devices
            with contextlib.suppress(Aborted):
                leased = await self._grant(job, worker, devices)
                hub_token = self._lifecycle.hub_tokens.get(job.job_id, "")
                return Claim(order=leased, hub_token=hub_token, lease_seconds=self._seconds, panel=parent)
        return None

    async def _grant(self, queued: Job, worker: Worker, devices: list[str]) -> Order:
        def change(order: Order) -> list[Event]:
            if not self._is_due(order):
                raise Aborted("another worker claimed the job first")
            job, order.token, order.recorded = order.job, order.token + 1, 0
            job.MergeFrom(Job(attempts=job.attempts + 1, worker=worker.name, threads=job.threads or worker.threads))
            job.devices[:] = devices
            order.renew_time.FromNanoseconds(self._now())
            return change_status(job, Job.STATUS_RUNNING, f"on {', '.join(devices)} of {worker.name}")

        return await self._repository.update(queued.job_id, change)

    async def _revoke(self, seen: Order, cause: str) -> None:
        """Takes a job from its worker, unless the lease has been renewed since `seen` was read."""

        def change(order: Order) -> list[Event]:
            if order.job.status != Job.STATUS_RUNNING or order.renew_time != seen.renew_time:
                return []
            stopped = News.Stopped(failure=Failure(message=cause), is_passing=True)
            return self.release(order, stopped, live_devices, worker_lost=True)

        live_devices = await self._registry.live_devices()
        async with self._lifecycle.locks[seen.job.job_id]:
            await self._lifecycle.update(seen.job.job_id, change)

    def _is_due(self, order: Order) -> bool:
        return order.job.status == Job.STATUS_QUEUED and order.start_time.ToNanoseconds() <= self._now()

    def _now(self) -> int:
        """In nanoseconds."""
        return int(self._clock() * 1e9)


def require_lease(order: Order, token: int) -> None:
    """Raises Aborted unless the job is running under this fencing token."""
    if order.token != token:
        raise Aborted(f"the job has gone to {order.job.worker}")
    if order.job.status != Job.STATUS_RUNNING:
        raise Aborted(f"the job is {enum_label(order.job, 'status')}")
