"""Judges in worker processes. Each starts when it is needed, and goes when it is idle or its memory is wanted."""

import asyncio
import collections
import contextlib
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, NamedTuple

from greenroom.core.aio.tasks import interrupted_by, stop
from greenroom.core.errors import Unavailable, explain
from greenroom.core.names import is_job
from greenroom.core.progress import Report, unreported
from greenroom.rpc.jobs import finished_job
from greenroom.rpc.server import Host
from greenroom.scorer.judges.registry import JudgeSpec, choose, download
from greenroom.v1.job_pb2 import Job
from greenroom.workers.budget import Budget
from greenroom.workers.launcher import launch

if TYPE_CHECKING:
    from greenroom.v1.judge_pb2_grpc import JudgeServiceAsyncStub

IDLE_SECONDS = 60


class JudgeHandle(NamedTuple):
    title: str
    device: str
    stub: "JudgeServiceAsyncStub"


class JudgePool:
    def __init__(self, host: Host, budget: Budget) -> None:
        self._host, self._budget = host, budget
        self._seats: dict[str, asyncio.Future[JudgeHandle]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._users: dict[str, int] = collections.Counter()
        self._used: dict[str, float] = {}

    async def choose(self, name: str) -> JudgeSpec:
        job = await finished_job(self._host.peers, name, "judge") if is_job(name) else Job()
        return await asyncio.to_thread(choose, name, self._host.settings, job.artifact.digest)

    @contextlib.asynccontextmanager
    async def seated(self, choice: JudgeSpec, report: Report) -> AsyncIterator[JudgeHandle]:
        if (title := choice.title) not in self._seats:
            self._seats[title] = asyncio.Future()
            self._tasks.add(task := asyncio.create_task(self._sit(choice, report)))
            task.add_done_callback(self._tasks.discard)
        self._users[title] += 1
        try:
            yield await asyncio.shield(self._seats[title])
        finally:
            self._users[title], self._used[title] = self._users[title] - 1, time.monotonic()

    async def close(self) -> None:
        await stop(*self._tasks)

    async def _sit(self, choice: JudgeSpec, report: Report) -> None:
        seat, settings, purpose = self._seats[choice.title], self._host.settings, f"judging with {choice.name}"
        try:
            report("fetching the judge", 0, 0)
            memory = await asyncio.to_thread(download, choice, settings, unreported)
            async with contextlib.AsyncExitStack() as stack:
                device = (
                    await stack.enter_async_context(self._budget.lease(purpose, report, memory_bytes=memory))
                ).device
                async with self._budget.lease(f"loading {choice.name}", report, exclusive=True, device=device.name):
                    report("loading the judge", 0, 0)
                    worker = await stack.enter_async_context(launch("scorer", choice._asdict(), device, settings))
                    address = await worker.result(report)
                seat.set_result(JudgeHandle(choice.title, device.name, self._host.peers.judge(address)))
                try:
                    async with interrupted_by(lambda: worker.result(report)):  # raises when it dies
                        await self._until_unneeded(choice.title, device.name)
                finally:
                    del self._seats[choice.title]  # before it stops, so that nobody is sent to it meanwhile
        except Exception as cause:
            if not seat.done():
                seat.set_exception(explain(cause))
        finally:
            if self._seats.get(choice.title) is seat:
                del self._seats[choice.title]
            if not seat.done():
                seat.set_exception(Unavailable("the scorer is stopping"))
            seat.exception()  # nobody may be waiting for it

    async def _until_unneeded(self, title: str, device: str) -> None:
        while True:
            await asyncio.sleep(1)
            is_wanted = device in await self._budget.shortages()
            if not self._users[title] and (is_wanted or time.monotonic() > self._used[title] + IDLE_SECONDS):
                return
