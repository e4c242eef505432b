"""GatewayService's methods for jobs, which the trainer answers."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from greenroom.core.documents import given
from greenroom.core.errors import BadInput, Fault, NotFound
from greenroom.core.names import resource_id
from greenroom.gateway.cases import Cases
from greenroom.rpc.policy import HUB_TOKEN_KEY, hub_token
from greenroom.rpc.server import Host
from greenroom.v1 import job_pb2 as jobs
from greenroom.v1.storage_pb2 import ReadArtifactRequest, ReadArtifactResponse


class JobMethods:
    _host: Host
    _cases: Cases

    async def CreateTrainingJob(self, request: jobs.CreateTrainingJobRequest, context: Any) -> jobs.Job:
        if name := request.spec.formatter_of:
            try:
                record = (await self._cases.get(resource_id(name, "submissions"))).submission
            except NotFound as error:
                raise BadInput.of(Fault("formatter_of", str(error))) from None
            if request.spec.HasField("formatter"):
                raise BadInput.of(Fault("formatter_of", "give it or a formatter, not both"))
            request.spec.MergeFrom(jobs.TrainSpec(formatter=given(record, "formatter")))
        return await self._host.peers.trainer.CreateTrainingJob(request, metadata=_credentials(context))

    async def CreateMergeJob(self, request: jobs.CreateMergeJobRequest, context: Any) -> jobs.Job:
        return await self._host.peers.trainer.CreateMergeJob(request, metadata=_credentials(context))

    async def GetJob(self, request: jobs.GetJobRequest, context: Any) -> jobs.Job:
        return await self._host.peers.trainer.GetJob(request)

    async def ListJobs(self, request: jobs.ListJobsRequest, context: Any) -> jobs.ListJobsResponse:
        return await self._host.peers.trainer.ListJobs(request)

    async def WatchJob(self, request: jobs.WatchJobRequest, context: Any) -> AsyncIterator[jobs.WatchJobResponse]:
        with _cancelled_after(self._host.peers.trainer.WatchJob(request)) as call:
            async for update in call:
                yield update

    async def RetryJob(self, request: jobs.RetryJobRequest, context: Any) -> jobs.Job:
        return await self._host.peers.trainer.RetryJob(request, metadata=_credentials(context))

    async def CancelJob(self, request: jobs.CancelJobRequest, context: Any) -> jobs.Job:
        return await self._host.peers.trainer.CancelJob(request)

    async def TeardownJob(self, request: jobs.TeardownJobRequest, context: Any) -> jobs.Job:
        return await self._host.peers.trainer.TeardownJob(request)

    async def GetQueue(self, request: jobs.GetQueueRequest, context: Any) -> jobs.Queue:
        return await self._host.peers.trainer.GetQueue(request)

    async def ReadArtifact(self, request: ReadArtifactRequest, context: Any) -> AsyncIterator[ReadArtifactResponse]:
        with _cancelled_after(self._host.peers.storage.ReadArtifact(request)) as call:
            async for chunk in call:
                yield chunk


def _credentials(context: Any) -> tuple[tuple[str, str], ...]:
    return ((HUB_TOKEN_KEY, hub_token(context)),)


@contextlib.contextmanager
def _cancelled_after(call: Any) -> Iterator[Any]:
    try:
        yield call
    finally:
        call.cancel()
