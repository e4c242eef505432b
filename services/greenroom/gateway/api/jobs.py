"""GatewayService's methods for jobs and panels, which the trainer answers."""

from collections.abc import AsyncIterator
from typing import Any

from greenroom.core.errors import BadInput, Fault, NotFound
from greenroom.core.io.proto_json import given
from greenroom.gateway.auth.job_quota import JobQuota
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.rpc.policy import HUB_TOKEN_KEY, hub_token
from greenroom.rpc.progress import cancelled_after
from greenroom.rpc.server import Host
from greenroom.v1 import job_pb2 as jobs
from greenroom.v1 import panel_pb2 as panels


class JobMethods:
    _host: Host
    _cases: SubmissionRepository
    _quota: JobQuota

    async def CreateTrainingJob(self, request: jobs.CreateTrainingJobRequest, context: Any) -> jobs.Job:
        await self._take_formatter(request.spec)
        async with self._quota.room(0 if request.validate_only else 1):
            return await self._host.peers.trainer.CreateTrainingJob(request, metadata=_credentials(context))

    async def _take_formatter(self, spec: jobs.TrainSpec) -> None:
        if name := spec.formatter_of:
            try:
                record = (await self._cases.get(name)).submission
            except NotFound as error:
                raise BadInput.of(Fault("formatter_of", str(error))) from None
            if spec.HasField("formatter"):
                raise BadInput.of(Fault("formatter_of", "give it or a formatter, not both"))
            spec.MergeFrom(jobs.TrainSpec(formatter=given(record, "formatter")))

    async def CreateMergeJob(self, request: jobs.CreateMergeJobRequest, context: Any) -> jobs.Job:
        async with self._quota.room(0 if request.validate_only else 1):
            return await self._host.peers.trainer.CreateMergeJob(request, metadata=_credentials(context))

    async def GetJob(self, request: jobs.GetJobRequest, context: Any) -> jobs.Job:
        return await self._host.peers.trainer.GetJob(request)

    async def ListJobs(self, request: jobs.ListJobsRequest, context: Any) -> jobs.ListJobsResponse:
        return await self._host.peers.trainer.ListJobs(request)

    async def WatchJob(self, request: jobs.WatchJobRequest, context: Any) -> AsyncIterator[jobs.WatchJobResponse]:
        with cancelled_after(self._host.peers.trainer.WatchJob(request)) as call:
            async for update in call:
                yield update

    async def RetryJob(self, request: jobs.RetryJobRequest, context: Any) -> jobs.Job:
        async with self._quota.room():
            return await self._host.peers.trainer.RetryJob(request, metadata=_credentials(context))

    async def CancelJob(self, request: jobs.CancelJobRequest, context: Any) -> jobs.Job:
        return await self._host.peers.trainer.CancelJob(request)

    async def TeardownJob(self, request: jobs.TeardownJobRequest, context: Any) -> jobs.Job:
        return await self._host.peers.trainer.TeardownJob(request)

    async def GetQueue(self, request: jobs.GetQueueRequest, context: Any) -> jobs.Queue:
        return await self._host.peers.trainer.GetQueue(request)

    async def CreatePanel(self, request: panels.CreatePanelRequest, context: Any) -> panels.Panel:
        await self._take_formatter(request.spec.training)
        async with self._quota.room(0 if request.validate_only else len(request.spec.chains)):
            return await self._host.peers.trainer.CreatePanel(request, metadata=_credentials(context))

    async def GetPanel(self, request: panels.GetPanelRequest, context: Any) -> panels.Panel:
        return await self._host.peers.trainer.GetPanel(request)

    async def ListPanels(self, request: panels.ListPanelsRequest, context: Any) -> panels.ListPanelsResponse:
        return await self._host.peers.trainer.ListPanels(request)

    async def WatchPanel(
        self, request: panels.WatchPanelRequest, context: Any
    ) -> AsyncIterator[panels.WatchPanelResponse]:
        with cancelled_after(self._host.peers.trainer.WatchPanel(request)) as call:
            async for update in call:
                yield update

    async def RetryPanel(self, request: panels.RetryPanelRequest, context: Any) -> panels.Panel:
        panel = await self._host.peers.trainer.GetPanel(panels.GetPanelRequest(name=request.name))
        async with self._quota.room(sum(chain.status in ("parked", "cancelled") for chain in panel.chains)):
            return await self._host.peers.trainer.RetryPanel(request, metadata=_credentials(context))

    async def CancelPanel(self, request: panels.CancelPanelRequest, context: Any) -> panels.Panel:
        return await self._host.peers.trainer.CancelPanel(request)

    async def TeardownPanel(self, request: panels.TeardownPanelRequest, context: Any) -> panels.Panel:
        return await self._host.peers.trainer.TeardownPanel(request)


def _credentials(context: Any) -> tuple[tuple[str, str], ...]:
    return ((HUB_TOKEN_KEY, hub_token(context)),)
