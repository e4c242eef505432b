"""A worker: it claims jobs, runs each in a process within the device budget, and passes its news on."""

import asyncio
import collections
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import NoReturn

from google.protobuf import json_format

from greenroom.core.aio.tasks import interrupted_by, stop
from greenroom.core.errors import Aborted, Unavailable
from greenroom.core.names import SHORT_ID, root_span_id
from greenroom.core.settings import Settings
from greenroom.core.telemetry.setup import Telemetry, under
from greenroom.kube.launching import launcher
from greenroom.rpc.status import to_error
from greenroom.trainer.agent.reporter import Reporter, TrainerClient
from greenroom.trainer.jobs.placement import described
from greenroom.trainer.jobs.records import stage_of
from greenroom.trainer.preflight.memory import OUT_OF_MEMORY
from greenroom.v1.job_pb2 import Job, Worker
from greenroom.v1.resources_pb2 import Fault
from greenroom.v1.submission_pb2 import Failure
from greenroom.v1.trainer_pb2 import Claim, ClaimJobRequest, News
from greenroom.workers import processes
from greenroom.workers.budget import Budget
from greenroom.workers.device_sharing import YieldSignal
from greenroom.workers.devices import Device, busy_gpus, working_threads

log = logging.getLogger(__name__)
PATIENCE_SECONDS = 5
# glibc would keep tensors of up to 32 MiB in its heap, where their changing sizes leave a sixth of it unused.
# Mapped instead, they cost page faults, which torch's huge pages make few. The heap's top is kept between steps.
TIGHT_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(2**20), "MALLOC_TRIM_THRESHOLD_": str(2**28), "THP_MEM_ALLOC_ENABLE": "1"}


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
        """With `when_free`, it claims nothing for a GPU while any other program uses it."""
        self._when_free = when_free
        self._name, self._devices, self._client, self._budget = name, devices, client, budget
        self._settings, self._tracer = settings, telemetry.tracer
        self._running: dict[asyncio.Task[None], Job] = {}

    @contextlib.asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """When the block ends, its jobs go back to the queue."""
        claiming = asyncio.create_task(self._claim_jobs())
        try:
            yield
        finally:
            await stop(claiming, *self._running)

    async def _claim_jobs(self) -> NoReturn:
        while True:
            busy = [name for job in self._running.values() for name in job.devices]
            busy += await asyncio.to_thread(busy_gpus, self._devices) if self._when_free else []
            worker = Worker(
                name=self._name, devices=described(self._devices, busy), threads=working_threads(self._settings)
            )
            try:
                claim = await self._client.claim(
                    ClaimJobRequest(worker=worker, running=[job.job_id for job in self._running.values()])
                )
            except Exception as error:
                log.warning("cannot claim a job: %s", to_error(error))
                await asyncio.sleep(PATIENCE_SECONDS)
                continue
            if claim.HasField("order"):
                self._running[task := asyncio.create_task(self._run(claim))] = claim.order.job
                task.add_done_callback(self._running.pop)

    async def _run(self, claim: Claim) -> None:
        job, reporter = claim.order.job, Reporter(claim, self._client)
        log.info("claimed job %s", job.job_id[:SHORT_ID])
        try:
            async with interrupted_by(reporter.keep_sending):
                parent = under(job.trace_id, root_span_id(job.trace_id))
                with self._tracer.start_as_current_span(f"attempt {job.attempts}", parent):
                    await self._work(claim, reporter)
        except asyncio.CancelledError:
            reporter.add(News(stopped=News.Stopped()))
            await reporter.close(PATIENCE_SECONDS)
            raise
        except Exception as cause:
            error = to_error(cause)
            log.info("job %s stopped: %s", job.job_id[:SHORT_ID], error)
            failure = Failure(message=str(error), faults=[Fault(**fault._asdict()) for fault in error.faults])
            kinds = {"is_passing": isinstance(error, Unavailable), "is_out_of_memory": str(error) == OUT_OF_MEMORY}
            reporter.add(News(stopped=News.Stopped(failure=failure, **kinds)))
        await reporter.close(None)

    async def _work(self, claim: Claim, reporter: Reporter) -> None:
        job = claim.order.job
        first, *others = (next(d for d in self._devices if d.name == name) for name in job.devices)
        purpose = f"job {job.job_id[:SHORT_ID]} ({job.method})"
        # A merge runs on the host, wherever it was claimed.
        used = collections.Counter(job.devices if stage_of(job) == "train" or first.kind == "cpu" else [])
        paused = YieldSignal(processes.scratch_root(self._settings.home) / f"{job.job_id}-{claim.order.token}.paused")
        async with contextlib.AsyncExitStack() as stack:
            for name, count in used.items():
                memory = count * job.memory_bytes[first.kind]
                await stack.enter_async_context(
                    self._budget.lease(purpose, reporter.report, memory_bytes=memory, device=name)
                )
            started = asyncio.Event()
            stack.callback(paused.clear)
            await stack.enter_async_context(
                interrupted_by(lambda: self._share_cores(purpose, [*used], reporter, paused, started))
            )
            await started.wait()
            reporter.report("starting", 0, 0)
            order = {"claim": json_format.MessageToDict(claim), "paused": str(paused.path)}
            variables = TIGHT_HEAP if stage_of(job) == "train" else {}
            worker = await stack.enter_async_context(
                launcher(self._settings)("trainer", order, first, self._settings, others, variables)
            )
            news = News()
            while not news.HasField("result"):
                reporter.add(news := json_format.ParseDict(await worker.result(reporter.report), News()))

    async def _share_cores(
        self, purpose: str, devices: list[str], reporter: Reporter, paused: YieldSignal, started: asyncio.Event
    ) -> NoReturn:
        """Has the devices to itself, and pauses the job whenever other work, such as a submission, needs one."""
        while True:
            with contextlib.suppress(Aborted):
                async with contextlib.AsyncExitStack() as stack:
                    for name in devices:
                        lease = self._budget.lease(
                            purpose, reporter.report, exclusive=True, device=name, background=True, frees_memory=False
                        )
                        await stack.enter_async_context(lease)
                    paused.clear()
                    started.set()
                    await asyncio.Event().wait()
            paused.set()
