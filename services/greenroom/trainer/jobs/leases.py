"""What workers do to a job: claim it by lease, and report under that lease's token."""

import asyncio
import functools
import time
from collections.abc import Callable, Sequence

from greenroom.core.aio.loops import for_each
from greenroom.core.errors import Aborted, Damaged, GreenroomError, Unavailable
from greenroom.core.io.proto_json import word
from greenroom.rpc.server import Host
from greenroom.trainer.jobs.artifacts import JobArtifacts
from greenroom.trainer.jobs.kinds import chain as chains
from greenroom.trainer.jobs.lifecycle import JobLifecycle
from greenroom.trainer.jobs.placement import devices_for
from greenroom.trainer.jobs.records import change_status
from greenroom.trainer.jobs.repository import JobRepository
from greenroom.trainer.jobs.updates import Recorder, commit, groups
from greenroom.trainer.jobs.worker_registry import WorkerRegistry
from greenroom.v1.job_pb2 import Job, Worker
from greenroom.v1.resources_pb2 import Artifact
from greenroom.v1.submission_pb2 import Event, Failure
from greenroom.v1.trainer_pb2 import Claim, ClaimJobRequest, News, Order, ReportJobRequest

WAIT_SECONDS = 1.5


class Leases:
    def __init__(
        self,
        host: Host,
        repository: JobRepository,
        lifecycle: JobLifecycle,
        registry: WorkerRegistry,
        clock: Callable[[], float],
    ) -> None:
        self._peers, self._settings, self._repository, self._lifecycle = (
            host.peers,
            host.settings,
            repository,
            lifecycle,
        )
        self._registry, self._clock = registry, clock

    async def claim(self, request: ClaimJobRequest) -> Claim:
        worker, deadline, changes = request.worker, time.monotonic() + WAIT_SECONDS, self._repository.changes()
        await self._registry.note(worker)
        while True:
            await anext(changes)
            for order in await self._repository.unsettled():
                job = order.job
                if job.job_id in request.running:
                    continue
                if job.status == Job.STATUS_RUNNING and job.worker == worker.name:
                    await self._take_back(order, f"{worker.name} has restarted")
                elif _is_due(order, self._clock()) and devices_for(job, usable := await self._usable(worker, order)):
                    if not (devices := devices_for(job, [d for d in usable if not d.busy])):
                        break  # later jobs wait too, or they would starve one that needs many devices
                    if claim := await self._lease(order, worker, devices):
                        return claim
            if time.monotonic() >= deadline:
                return Claim()

    async def report(self, request: ReportJobRequest) -> None:
        await asyncio.shield(self._report(request))

    async def settle(self) -> None:
        """Takes back the jobs of silent workers, and finishes what a crash left half done."""
        await for_each(await self._repository.unsettled(), self._settle, lambda order: order.job.name)

    async def _settle(self, order: Order) -> None:
        lease = self._settings.job_lease_seconds
        if self._lifecycle.locks.is_held_here(order.job.job_id):
            return
        if order.releasing:
            async with self._lifecycle.locks[order.job.job_id]:
                await self._lifecycle.update(order.job.job_id, lambda _: [])
        elif self._clock() > order.renew_time.ToNanoseconds() / 1e9 + lease and self._repository.has_been_steady(lease):
            await self._take_back(order, f"{order.job.worker} was silent for {lease:g} s")

    async def _places(self) -> list[str]:
        return [
            chains.place(worker.name, device.name)
            for worker in await self._registry.present()
            for device in worker.devices
        ]

    async def _usable(self, worker: Worker, order: Order) -> Sequence[Worker.Device]:
        if not order.HasField("chain"):
            return worker.devices
        return chains.usable(worker, order, await self._repository.get(order.chain.panel), await self._places())

    async def _lease(self, seen: Order, worker: Worker, devices: list[str]) -> Claim | None:
        def change(order: Order) -> list[Event]:
            if not _is_due(order, self._clock()):
                raise Aborted("another worker was quicker")
            job, order.token, order.recorded = order.job, order.token + 1, 0
            job.MergeFrom(Job(attempts=job.attempts + 1, worker=worker.name, threads=job.threads or worker.threads))
            job.devices[:] = devices
            order.renew_time.FromNanoseconds(int(self._clock() * 1e9))
            return change_status(job, Job.STATUS_RUNNING, f"on {', '.join(devices)} of {worker.name}")

        try:
            order = await self._repository.update(seen.job.job_id, change)
        except Aborted:
            return None
        token = self._lifecycle.hub_tokens.get(order.job.job_id, "")
        base = await self._repository.get(order.chain.panel) if order.HasField("chain") else None
        return Claim(order=order, hub_token=token, lease_seconds=self._settings.job_lease_seconds, panel=base)

    async def _take_back(self, seen: Order, cause: str) -> None:
        def change(order: Order) -> list[Event]:
            if order.job.status != Job.STATUS_RUNNING or order.renew_time != seen.renew_time:
                return []
            return recorder.stop(order, News.Stopped(failure=Failure(message=cause), is_passing=True), is_lost=True)

        if seen.job.status == Job.STATUS_RUNNING:
            recorder = Recorder(self._settings, await self._places(), self._clock())
            async with self._lifecycle.locks[seen.job.job_id]:
                await self._lifecycle.update(seen.job.job_id, change)

    async def _report(self, request: ReportJobRequest) -> None:
        files = JobArtifacts(self._peers, request.job_id)
        async with self._lifecycle.locks[request.job_id]:
            order = await self._repository.get(request.job_id)
            fresh = request.news[max(0, order.recorded - request.sent_before) :]
            if request.news and not fresh and order.token == request.token:
                return
            for *plain, last in groups(fresh) or [[News()]]:
                _fence(order, request.token)
                try:
                    made = await commit(last, files, order)
                except Unavailable:
                    raise
                except GreenroomError as error:
                    failure = Failure(message=f"its files could not be stored: {error}")
                    made, last = [], News(stopped=News.Stopped(failure=failure, is_passing=isinstance(error, Damaged)))
                change = functools.partial(
                    _record,
                    Recorder(self._settings, await self._places(), self._clock()),
                    request.token,
                    [*plain, last],
                    made,
                )
                order = await self._lifecycle.update(request.job_id, change)
                if last.HasField("checkpoint"):
                    await files.release_checkpoint_before(order.saves)


def _record(recorder: Recorder, token: int, items: list[News], made: list[Artifact], order: Order) -> list[Event]:
    _fence(order, token)
    before = order.renew_time.ToNanoseconds()
    order.renew_time.FromNanoseconds(int(recorder.now * 1e9))
    order.job.seconds += (order.renew_time.ToNanoseconds() - before) / 1e9
    order.recorded += sum(news.HasField("kind") for news in items)
    return [line for news in items for line in recorder.apply(order, news, made)]


def _is_due(order: Order, now: float) -> bool:
    return order.job.status == Job.STATUS_QUEUED and order.start_time.ToNanoseconds() <= now * 1e9


def _fence(order: Order, token: int) -> None:
    if order.token != token:
        raise Aborted(f"the job has gone to {order.job.worker}")
    if order.job.status != Job.STATUS_RUNNING:
        raise Aborted(f"the job is {word(order.job, 'status')}")
