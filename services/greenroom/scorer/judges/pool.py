"""Judges in worker processes. Each is loaded on demand, and unloaded when it is idle or its memory is needed."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from greenroom.core.errors import Unavailable
from greenroom.core.names import JobName
from greenroom.core.progress import Report, ignore_progress
from greenroom.rpc.jobs import finished_job
from greenroom.rpc.server import Host
from greenroom.scorer.judges import registry
from greenroom.scorer.judges.judge import JudgeSpec
from greenroom.workers.budget import Budget
from greenroom.workers.eviction import evict_one
from greenroom.workers.resident import ResidentWorker, State, Workload

if TYPE_CHECKING:
    from greenroom.v1.judge_pb2_grpc import JudgeServiceAsyncStub

MAX_IDLE_SECONDS = 60


class JudgeWorkload(Workload):
    """All of a judge's requests come from this process, so they are counted here."""

    service, kind, restart_policy = "scorer", "judge", None

    def __init__(self, spec: JudgeSpec, host: Host, clock: Callable[[], float]) -> None:
        self._spec, self._settings, self._clock = spec, host.settings, clock
        self.name, self.purpose, self.payload = spec.name, f"judging with {spec.name}", spec._asdict()
        self.num_callers, self.last_use_time = 0, clock()

    async def prepare(self, report: Report) -> int:
        report("fetching the judge", 0, 0)
        return await asyncio.to_thread(registry.download, self._spec, self._settings, ignore_progress)

    async def is_healthy(self, address: str) -> bool:
        return True

    async def idle_seconds(self, address: str) -> float | None:
        return None if self.num_callers else self._clock() - self.last_use_time

    async def drain(self, address: str) -> bool:
        return not self.num_callers


class JudgePool:
    def __init__(self, host: Host, budget: Budget, clock: Callable[[], float] = time.monotonic) -> None:
        self._host, self._budget, self._clock = host, budget, clock
        self._workers: dict[str, ResidentWorker[JudgeWorkload]] = {}  # by the judge's title

    async def resolve(self, name: str) -> JudgeSpec:
        digest = (await finished_job(self._host.peers, name, "judge")).artifact.digest if JobName.matches(name) else ""
        return await asyncio.to_thread(registry.resolve, name, self._host.settings, digest)

    @contextlib.asynccontextmanager
    async def acquire(self, spec: JudgeSpec, report: Report) -> AsyncIterator[tuple["JudgeServiceAsyncStub", str]]:
        """Keeps a judge loaded for the block. Yields its stub and its device."""
        if spec.title not in self._workers:
            workload = JudgeWorkload(spec, self._host, self._clock)
            self._workers[spec.title] = ResidentWorker(workload, self._budget, self._host.settings)
        worker = self._workers[spec.title]
        worker.workload.num_callers += 1
        try:
            async for status in worker.load():
                if status.state is State.STARTING:
                    report(status.activity, 0, 0)
            if status.state is not State.READY:
                raise status.error or Unavailable("the scorer is stopping")
            yield self._host.peers.judge(status.address), status.device
        finally:
            worker.workload.num_callers -= 1
            worker.workload.last_use_time = self._clock()

    async def evict(self) -> None:
        await evict_one(self._workers, self._budget, 0, MAX_IDLE_SECONDS)

    async def aclose(self) -> None:
        await asyncio.gather(*(worker.stop() for worker in self._workers.values()))
