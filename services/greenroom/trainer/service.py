"""The gRPC servicer of TrainerService, which builds the queue and starts the local worker."""

import asyncio
import contextlib
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty

from greenroom.core.db.database import Database
from greenroom.core.errors import BadInput, Fault
from greenroom.core.names import JobName, PanelName
from greenroom.rpc.credentials import hub_token
from greenroom.rpc.paging import paged
from greenroom.rpc.server import Host, Service
from greenroom.rpc.status import translating_rpc_errors
from greenroom.stores.open_store import open_store
from greenroom.trainer import tables
from greenroom.trainer.agent.agent import Agent
from greenroom.trainer.agent.reporter import TrainerClient
from greenroom.trainer.inputs import Inputs
from greenroom.trainer.jobs.leases import Leases
from greenroom.trainer.jobs.lifecycle import JobLifecycle
from greenroom.trainer.jobs.placement import describe_devices
from greenroom.trainer.jobs.records import CheckedJob, is_active
from greenroom.trainer.jobs.repository import JobRepository
from greenroom.trainer.jobs.updates import JobUpdates
from greenroom.trainer.jobs.worker_registry import WorkerRegistry
from greenroom.trainer.panels.lifecycle import PanelLifecycle
from greenroom.trainer.panels.report import build_panel
from greenroom.trainer.preflight import checks
from greenroom.trainer.preflight.memory import Machine
from greenroom.trainer.preflight.panel import MAX_JUDGES, check_panel
from greenroom.v1 import job_pb2 as jobs
from greenroom.v1 import panel_pb2 as panels
from greenroom.v1 import trainer_pb2 as pb
from greenroom.v1 import trainer_pb2_grpc as stubs
from greenroom.v1.scorer_pb2 import DescribeJudgeRequest, JudgeFacts
from greenroom.workers.budget import Budget
from greenroom.workers.devices import Device, working_hardware

MAX_EVENTS = 2000
IS_STANDALONE, IS_PANEL_BASE = tables.jobs.c.panel.is_(None), tables.jobs.c.panel == tables.jobs.c.job_id


class Trainer(stubs.TrainerServiceServicer):
    def __init__(
        self, host: Host, database: Database, devices: list[Device], clock: Callable[[], float] = time.time
    ) -> None:
        self._settings, self._devices = host.settings, devices
        self._repository = JobRepository(database, open_store(host.settings.store_uri, host.settings))
        self.lifecycle = JobLifecycle(host, self._repository)
        self._peers, self._panels = host.peers, PanelLifecycle(self._repository, self.lifecycle)
        self._registry = WorkerRegistry(database, clock)
        self.leases = Leases(host.settings, self._repository, self.lifecycle, self._registry, clock)
        self._updates = JobUpdates(host.peers, self._repository, self.lifecycle, self.leases, self._registry)

    async def CreateTrainingJob(self, request: jobs.CreateTrainingJobRequest, context: Any) -> jobs.Job:
        with tempfile.TemporaryDirectory(dir=self._settings.home / "run") as scratch:
            arguments = request, self._inputs(request, context), await self._machines(), Path(scratch)
            return await self._create(await asyncio.to_thread(checks.training, *arguments), request, context)

    async def CreateMergeJob(self, request: jobs.CreateMergeJobRequest, context: Any) -> jobs.Job:
        arguments = request, self._inputs(request, context), describe_devices(self._devices)
        return await self._create(await asyncio.to_thread(checks.merge, *arguments), request, context)

    async def _machines(self) -> list[Machine]:
        return [describe_devices(self._devices), *[[*worker.devices] for worker in await self._registry.live_workers()]]

    def _inputs(self, request: Any, context: Any) -> Inputs:
        def get_job(name: JobName) -> jobs.Job:
            return asyncio.run_coroutine_threadsafe(self._repository.get(name), loop).result().job

        loop = asyncio.get_running_loop()
        return Inputs(self._settings, hub_token(context), request.uploads, get_job)

    async def _create(self, checked: CheckedJob, request: Any, context: Any) -> jobs.Job:
        order = checked.order if request.validate_only else await self.lifecycle.create(checked, hub_token(context))
        return order.job

    async def GetJob(self, request: jobs.GetJobRequest, context: Any) -> jobs.Job:
        job = (await self._repository.get(JobName(request.name))).job
        if not request.brief:
            job.history.extend(e.metrics for e in await self._repository.log(job.job_id) if e.HasField("metrics"))
        return job

    async def ListJobs(self, request: jobs.ListJobsRequest, context: Any) -> jobs.ListJobsResponse:
        found, token = await paged(request, lambda *page: self._repository.newest(*page, IS_STANDALONE))
        return jobs.ListJobsResponse(jobs=[order.job for order in found], next_page_token=token)

    async def WatchJob(self, request: jobs.WatchJobRequest, context: Any) -> AsyncIterator[jobs.WatchJobResponse]:
        job_id, after, previous = await self._job_id(request.name), request.after_event, None
        async for _ in self._repository.changes(job_id):
            job = (await self._repository.get(JobName(job_id))).job
            while (events := await self._repository.log(job_id, after, MAX_EVENTS)) or job != previous:
                after, previous = after + len(events), job
                yield jobs.WatchJobResponse(job=job, events=events)
            if request.once or not is_active(job):
                return

    async def RetryJob(self, request: jobs.RetryJobRequest, context: Any) -> jobs.Job:
        return (await self.lifecycle.retry(await self._job_id(request.name), hub_token(context))).job

    async def CancelJob(self, request: jobs.CancelJobRequest, context: Any) -> jobs.Job:
        return (await self.lifecycle.cancel(await self._job_id(request.name))).job

    async def TeardownJob(self, request: jobs.TeardownJobRequest, context: Any) -> jobs.Job:
        return (await self.lifecycle.teardown(await self._job_id(request.name))).job

    async def GetQueue(self, request: jobs.GetQueueRequest, context: Any) -> jobs.Queue:
        active = [order.job for order in await self._repository.with_work_left() if is_active(order.job)]
        return jobs.Queue(jobs=active, workers=await self._registry.live_workers())

    async def CreatePanel(self, request: panels.CreatePanelRequest, context: Any) -> panels.Panel:
        judges = [await self._describe_judge(objective) for objective in request.spec.objectives[:MAX_JUDGES]]
        with tempfile.TemporaryDirectory(dir=self._settings.home / "run") as scratch:
            arguments = request, judges, self._inputs(request, context), await self._machines(), Path(scratch)
            checked = await asyncio.to_thread(check_panel, *arguments)
            if request.validate_only:
                return build_panel(*(job.order for job in checked))
            return await self._panels.create(checked, hub_token(context))

    async def _describe_judge(self, objective: panels.PanelSpec.Objective) -> JudgeFacts | Fault:
        try:
            with translating_rpc_errors():
                request = DescribeJudgeRequest(judge=objective.judge or objective.name)
                return await self._peers.scorer.DescribeJudge(request)
        except BadInput as error:
            return Fault("objectives", "; ".join(text for _, text in error.faults) or str(error))

    async def GetPanel(self, request: panels.GetPanelRequest, context: Any) -> panels.Panel:
        return await self._panels.get(await self._base_id(request.name))

    async def ListPanels(self, request: panels.ListPanelsRequest, context: Any) -> panels.ListPanelsResponse:
        found, token = await paged(request, lambda *page: self._repository.newest(*page, IS_PANEL_BASE))
        listed = [await self._panels.get(base.job.job_id) for base in found]
        return panels.ListPanelsResponse(panels=listed, next_page_token=token)

    async def WatchPanel(
        self, request: panels.WatchPanelRequest, context: Any
    ) -> AsyncIterator[panels.WatchPanelResponse]:
        base_id, after, previous = await self._base_id(request.name), request.after_event, None
        async for _ in self._repository.changes():
            panel = await self._panels.get(base_id)
            while (events := await self._repository.log(base_id, after, MAX_EVENTS)) or panel != previous:
                after, previous = after + len(events), panel
                yield panels.WatchPanelResponse(panel=panel, events=events)
            if request.once or panel.status != "running":
                return

    async def RetryPanel(self, request: panels.RetryPanelRequest, context: Any) -> panels.Panel:
        return await self._panels.retry(await self._base_id(request.name), hub_token(context))

    async def CancelPanel(self, request: panels.CancelPanelRequest, context: Any) -> panels.Panel:
        return await self._panels.cancel(await self._base_id(request.name))

    async def TeardownPanel(self, request: panels.TeardownPanelRequest, context: Any) -> panels.Panel:
        return await self._panels.teardown(await self._base_id(request.name))

    async def ClaimJob(self, request: pb.ClaimJobRequest, context: Any) -> pb.Claim:
        return await self.leases.claim(request)

    async def ReportJob(self, request: pb.ReportJobRequest, context: Any) -> Empty:
        await asyncio.shield(self._updates.record(request))
        return Empty()

    async def _job_id(self, name: str) -> str:
        return (await self._repository.get(JobName(name))).job.job_id

    async def _base_id(self, name: str) -> str:
        return await self._panels.base_id(PanelName(name))


@contextlib.asynccontextmanager
async def _open(host: Host) -> AsyncIterator[Trainer]:
    settings, devices = host.settings, working_hardware(host.settings).devices
    with (
        contextlib.closing(Database(settings, Path(__file__).parent)) as database,
        contextlib.closing(Budget(settings, devices)) as budget,
    ):
        trainer = Trainer(host, database, devices)
        client = TrainerClient(trainer.leases.claim, lambda request: trainer.ReportJob(request, None))
        name = socket.gethostname() + (f"/{host.replica.id[:8]}" if host.replica else "")  # replicas may share a host
        agent = Agent(name, devices, client, budget, settings, host.telemetry)
        check_seconds = settings.job_lease_seconds / 4
        async with (
            agent.working() if settings.local_worker else contextlib.nullcontext(),
            host.loops.every(check_seconds, "expiring job leases", trainer.leases.expire),
            host.loops.every(check_seconds, "releasing jobs' files", trainer.lifecycle.finish_releases),
        ):
            yield trainer


SERVICE = Service("trainer", pb.DESCRIPTOR, stubs.add_TrainerServiceServicer_to_server, _open)
