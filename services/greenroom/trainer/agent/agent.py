"""The worker agent: claims jobs, runs each in a process within the device budget, and reports its updates."""

import asyncio
import collections
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import NoReturn

from google.protobuf import json_format

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.aio.tasks import cancel_and_wait, interrupted_by
from greenroom.core.errors import Aborted, OutOfMemory, Unavailable
from greenroom.core.names import SHORT_ID, root_span_id
from greenroom.core.settings import Settings
from greenroom.core.telemetry.setup import Telemetry, span_context
from greenroom.kube.launching import launcher
from greenroom.rpc.status import to_error
from greenroom.trainer.agent.reporter import Reporter, TrainerClient
from greenroom.trainer.jobs.kinds.registry import kind_of
from greenroom.trainer.jobs.placement import describe_devices
from greenroom.v1.job_pb2 import Job, Worker
from greenroom.v1.resources_pb2 import Fault
from greenroom.v1.submission_pb2 import Failure
from greenroom.v1.trainer_pb2 import Claim, ClaimJobRequest, News
from greenroom.workers import processes
from greenroom.workers.budget import Budget
from greenroom.workers.device_sharing import YieldSignal
from greenroom.workers.devices import Device, busy_gpus, working_threads

log = logging.getLogger(__name__)
RECONNECT = RetryPolicy(first_delay=1, max_delay=5, errors=(Exception,))
SHUTDOWN_SECONDS = 5  # to tell the trainer that this worker is leaving


class Agent:
    def __init__(
        self,
        name: str,
        devices: list[Device],
        client: TrainerClient,
        budget: Budget,
        settings: Settings,
        telemetry: Telemetry,
        when_free: bool = False,
    ) -> None:
        """With `when_free`, it claims no job for a GPU that another program is using."""
        self._when_free = when_free
        self._name, self._devices, self._client, self._budget = name, devices, client, budget
        self._settings, self._tracer = settings, telemetry.tracer
        self._running: dict[asyncio.Task[None], Job] = {}

    @contextlib.asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Claims and runs jobs for as long as the block lasts, then returns the unfinished ones to the queue."""
        claiming = asyncio.create_task(self._claim_jobs())
        try:
            yield
        finally:
            await cancel_and_wait(claiming, *self._running)

    async def _claim_jobs(self) -> NoReturn:
        while True:
            claim = await RECONNECT.call_async(
                self._claim, lambda e: log.warning("cannot claim a job: %s", to_error(e))
            )
            if claim.HasField("order"):
                self._running[task := asyncio.create_task(self._run(claim))] = claim.order.job
                task.add_done_callback(self._running.pop)

    async def _claim(self) -> Claim:
        busy = [name for job in self._running.values() for name in job.devices]
        busy += await asyncio.to_thread(busy_gpus, self._devices) if self._when_free else []
        devices, running = describe_devices(self._devices, busy), [job.job_id for job in self._running.values()]
        worker = Worker(name=self._name, devices=devices, threads=working_threads(self._settings))
        return await self._client.claim(ClaimJobRequest(worker=worker, running=running))

    async def _run(self, claim: Claim) -> None:
        job, reporter = claim.order.job, Reporter(claim, self._client)
        log.info("claimed job %s", job.job_id[:SHORT_ID])
        try:
            async with interrupted_by(reporter.keep_sending):
                parent = span_context(job.trace_id, root_span_id(job.trace_id))
                with self._tracer.start_as_current_span(f"attempt {job.attempts}", parent):
                    await self._run_process(claim, reporter)
        except asyncio.CancelledError:
            reporter.add(News(stopped=News.Stopped()))
            await reporter.flush(SHUTDOWN_SECONDS)
            raise
        except Exception as cause:
            error = to_error(cause)
            log.info("job %s stopped: %s", job.job_id[:SHORT_ID], error)
            failure = Failure(message=str(error), faults=[Fault(**fault._asdict()) for fault in error.faults])
            flags = {"is_passing": isinstance(error, Unavailable), "is_out_of_memory": isinstance(error, OutOfMemory)}
            reporter.add(News(stopped=News.Stopped(failure=failure, **flags)))
        await reporter.flush(None)

    async def _run_process(self, claim: Claim, reporter: Reporter) -> None:
        job, kind = claim.order.job, kind_of(claim.order)
        first, *others = (next(d for d in self._devices if d.name == name) for name in job.devices)
        purpose = f"job {job.job_id[:SHORT_ID]} ({job.method})"
        used = collections.Counter(job.devices if kind.uses_gpu or first.kind == "cpu" else [])
        paused = YieldSignal(processes.scratch_root(self._settings.home) / f"{job.job_id}-{claim.order.token}.paused")
        async with contextlib.AsyncExitStack() as stack:
            for name, count in used.items():
                memory = count * job.memory_bytes[first.kind]
                lease = self._budget.lease(purpose, reporter.progress, memory_bytes=memory, device=name)
                await stack.enter_async_context(lease)
            started = asyncio.Event()
            stack.callback(paused.clear)
            holding = interrupted_by(lambda: self._hold_devices(purpose, [*used], reporter, paused, started))
            await stack.enter_async_context(holding)
            await started.wait()
            reporter.progress("starting", 0, 0)
            payload = {"claim": json_format.MessageToDict(claim), "paused": str(paused.path)}
            worker = await stack.enter_async_context(
                launcher(self._settings)("trainer", payload, first, self._settings, others, kind.environment)
            )
            update = News()
            while not update.HasField("result"):
                reporter.add(update := json_format.ParseDict(await worker.result(reporter.progress), News()))

    async def _hold_devices(
        self, purpose: str, devices: list[str], reporter: Reporter, paused: YieldSignal, started: asyncio.Event
    ) -> NoReturn:
        """Holds the devices exclusively, and pauses the job whenever other work, such as a submission, needs one."""
        while True:
            with contextlib.suppress(Aborted):
                async with contextlib.AsyncExitStack() as stack:
                    for name in devices:
                        lease = self._budget.lease(
                            purpose, reporter.progress, exclusive=True, device=name, background=True, frees_memory=False
                        )
                        await stack.enter_async_context(lease)
                    paused.clear()
                    started.set()
                    await asyncio.Event().wait()
            paused.set()
