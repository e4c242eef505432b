"""A worker that keeps a model loaded, such as a predictor or a judge: started on demand, watched and restarted."""

import asyncio
import contextlib
import enum
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from typing import Generic, NamedTuple, NoReturn, Protocol, TypeVar

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.aio.tasks import cancel_and_wait
from greenroom.core.errors import GreenroomError, Unavailable, as_greenroom_error
from greenroom.core.progress import Report, ignore_progress
from greenroom.core.settings import Settings
from greenroom.workers.budget import Budget
from greenroom.workers.devices import Device
from greenroom.workers.launcher import Payload, WorkerProcess, launch

log = logging.getLogger(__name__)
STABLE_SECONDS = 60  # once a worker has been ready this long, its earlier crashes no longer count
PROBE_SECONDS, MAX_MISSED_PROBES = 10, 6
EXIT_SECONDS = 5  # a worker that is dying closes its port up to this long before it exits


class Workload(Protocol):
    """What differs between kinds of resident worker. A worker's first result must be the address that it serves."""

    service: str  # whose `worker` module is run
    kind: str  # what messages call it, such as "predictor"
    name: str
    purpose: str  # of its memory lease
    payload: Payload
    restart_policy: RetryPolicy | None  # with None, a worker that dies stays down until it is needed again

    async def prepare(self, report: Report) -> int:
        """Fetches whatever is needed before a lease is taken. Returns the bytes of memory to lease."""

    async def is_healthy(self, address: str) -> bool: ...

    async def idle_seconds(self, address: str) -> float | None:
        """How long the worker has had no request. None if it has one, or does not answer."""

    async def drain(self, address: str) -> bool:
        """Stops the worker from taking requests, before it is unloaded. False if one has just arrived."""


W = TypeVar("W", bound=Workload)


class State(enum.Enum):
    UNLOADED = enum.auto()
    STARTING = enum.auto()  # waiting for a lease, loading, or about to restart
    READY = enum.auto()
    FAILED = enum.auto()
    STOPPED = enum.auto()  # for good


class Status(NamedTuple):
    state: State
    activity: str = ""  # while it starts
    error: GreenroomError | None = None  # once it has failed
    address: str = ""  # this and the rest, while it is ready
    device: str = ""
    pid: int = 0


class ResidentWorker(Generic[W]):
    """Leases memory, loads the worker under an exclusive lease, and keeps it running until it is unloaded."""

    def __init__(
        self, workload: W, budget: Budget, settings: Settings, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.workload, self.status, self.restarts = workload, Status(State.UNLOADED), 0
        self._budget, self._settings, self._clock = budget, settings, clock
        self._changed = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()  # the current one, and any that is still cleaning up
        self._has_memory, self._ready_time = False, math.inf

    def start(self) -> None:
        """Starts a worker that is unloaded or has failed, and leaves any other as it is."""
        if self.status.state in (State.UNLOADED, State.FAILED):
            self._has_memory = False
            self._report("starting")
            self._tasks.add(task := asyncio.create_task(self._keep_running()))
            task.add_done_callback(self._tasks.discard)

    async def start_if_it_fits(self) -> None:
        """Like `start`, but leaves the worker unloaded if it would have to wait for memory."""
        self.start()
        await self._changed.wait()
        if not self._has_memory:
            await self.unload()

    async def load(self) -> AsyncIterator[Status]:
        """Starts the worker if need be, and yields its status at each change. The last is READY, FAILED or STOPPED."""
        self.start()
        while True:
            if self.status.state is State.UNLOADED:
                self.start()
            status, changed = self.status, self._changed
            if status.state is State.READY and not await self.workload.is_healthy(status.address):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), EXIT_SECONDS)
                    continue
            yield status
            if status.state is not State.STARTING:
                return
            await changed.wait()

    async def unload(self) -> None:
        """Ends the process and releases its memory. The next `load` starts it again."""
        if self.status.state in (State.STARTING, State.READY):
            self._set(Status(State.UNLOADED))
            await cancel_and_wait(*self._tasks)

    async def stop(self) -> None:
        self._set(Status(State.STOPPED))
        await cancel_and_wait(*self._tasks)

    async def _keep_running(self) -> None:
        while True:
            try:
                memory_bytes = await self.workload.prepare(self._report)
                # The lease is held across restarts, or a waiting model would take the place of one that crashed.
                async with self._budget.lease(self.workload.purpose, self._report, memory_bytes=memory_bytes) as lease:
                    self._has_memory = True
                    error = await self._run_with_restarts(lease.device)
            except Exception as cause:
                error = as_greenroom_error(cause)
                if isinstance(error, Unavailable) and self.workload.restart_policy:  # the lease was lost
                    self._report(f"restarting: {error}")
                    continue
            self._set(Status(State.FAILED, error=error))
            return

    async def _run_with_restarts(self, device: Device) -> GreenroomError:
        """Returns the error after which the restart policy gives up."""
        failures, policy = 0, self.workload.restart_policy
        while True:
            self._ready_time = math.inf
            try:
                await self._run(device)
            except Exception as cause:
                error = as_greenroom_error(cause)
            failures = 1 if self._clock() - self._ready_time > STABLE_SECONDS else failures + 1
            log.warning("%s %s: %s", self.workload.kind, self.workload.name, error)
            if not (policy and policy.allows(error, failures)):
                return error
            self.restarts += 1
            self._report(f"restarting: {error}")
            await asyncio.sleep(policy.delay(failures))

    async def _run(self, device: Device) -> None:
        """Launches one process and watches it. Ends only with an error."""
        workload = self.workload
        async with contextlib.AsyncExitStack() as stack:
            async with self._budget.lease(f"loading {workload.name}", self._report, exclusive=True, device=device.name):
                self._report(f"loading the {workload.kind} on {device.title}")
                launching = launch(workload.service, workload.payload, device, self._settings)
                process = await stack.enter_async_context(launching)
                address = await process.result(self._report)
            self._ready_time = self._clock()
            self._set(Status(State.READY, address=address, device=device.name, pid=process.pid))
            try:
                await self._watch(process, address)
            finally:
                if self.status.state is State.READY:  # nobody must be sent to it while it exits
                    self._report("stopping")

    async def _watch(self, process: WorkerProcess, address: str) -> NoReturn:
        missed = 0
        while missed < MAX_MISSED_PROBES:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.result(ignore_progress), PROBE_SECONDS)  # raises when the process dies
            missed = 0 if await self.workload.is_healthy(address) else missed + 1
        raise Unavailable(f"the {self.workload.kind} stopped answering health checks")

    def _report(self, activity: str, done: int = 0, total: int = 0) -> None:
        self._set(Status(State.STARTING, activity))

    def _set(self, status: Status) -> None:
        if self.status.state is not State.STOPPED:
            self.status = status
            self._changed.set()
            self._changed = asyncio.Event()
