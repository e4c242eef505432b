"""RPC handlers that queue jobs and panels. They apply the caller's quota, and then call the trainer."""

from typing import Any

from greenroom.core.errors import BadInput, Fault, NotFound
from greenroom.core.io.proto_json import field_or_none
from greenroom.gateway.components import Components
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.rpc.credentials import HUB_TOKEN_KEY, hub_token
from greenroom.v1 import job_pb2 as jobs
from greenroom.v1 import panel_pb2 as panels


class JobHandlers:
    def __init__(self, gateway: Components) -> None:
        self._peers, self._submissions, self._quota = gateway.peers, gateway.submissions, gateway.job_quota

    async def CreateTrainingJob(self, request: jobs.CreateTrainingJobRequest, context: Any) -> jobs.Job:
        await resolve_formatter(request.spec, self._submissions)
        async with self._quota.reserve(0 if request.validate_only else 1):
            return await self._peers.trainer.CreateTrainingJob(request, metadata=_credentials(context))

    async def CreateMergeJob(self, request: jobs.CreateMergeJobRequest, context: Any) -> jobs.Job:
        async with self._quota.reserve(0 if request.validate_only else 1):
            return await self._peers.trainer.CreateMergeJob(request, metadata=_credentials(context))

    async def RetryJob(self, request: jobs.RetryJobRequest, context: Any) -> jobs.Job:
        async with self._quota.reserve():
            return await self._peers.trainer.RetryJob(request, metadata=_credentials(context))

    async def CreatePanel(self, request: panels.CreatePanelRequest, context: Any) -> panels.Panel:
        await resolve_formatter(request.spec.training, self._submissions)
        async with self._quota.reserve(0 if request.validate_only else len(request.spec.chains)):
            return await self._peers.trainer.CreatePanel(request, metadata=_credentials(context))

    async def RetryPanel(self, request: panels.RetryPanelRequest, context: Any) -> panels.Panel:
        panel = await self._peers.trainer.GetPanel(panels.GetPanelRequest(name=request.name))
        async with self._quota.reserve(sum(chain.status in ("parked", "cancelled") for chain in panel.chains)):
            return await self._peers.trainer.RetryPanel(request, metadata=_credentials(context))


async def resolve_formatter(spec: jobs.TrainSpec, submissions: SubmissionRepository) -> None:
    """Copies into the spec the formatter of the submission that its `formatter_of` names."""
    if spec.formatter_of:
        try:
            submission = (await submissions.get(spec.formatter_of)).submission
        except NotFound as error:
            raise BadInput.of(Fault("formatter_of", str(error))) from None
        if spec.HasField("formatter"):
            raise BadInput.of(Fault("formatter_of", "give it or a formatter, not both"))
        spec.MergeFrom(jobs.TrainSpec(formatter=field_or_none(submission, "formatter")))


def _credentials(context: Any) -> tuple[tuple[str, str], ...]:
    return ((HUB_TOKEN_KEY, hub_token(context)),)
