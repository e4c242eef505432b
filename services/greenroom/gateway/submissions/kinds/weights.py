"""The usual kind of submission: a checkpoint that Greenroom quantizes, stores and serves."""

import asyncio

from greenroom.core.errors import Fault, raise_faults
from greenroom.core.settings import Settings
from greenroom.formats.profiles import canonical
from greenroom.gateway.submissions import preflight, reward_models
from greenroom.gateway.submissions.kinds.base import SubmissionKind
from greenroom.gateway.submissions.states import StageResult
from greenroom.prompts.spec import BUILT_IN_ENGINE, server_of
from greenroom.rpc.server import Host
from greenroom.v1.deployer_pb2 import RenderTemplateRequest
from greenroom.v1.storage_pb2 import CreateArtifactRequest
from greenroom.workers.devices import Device


class Weights(SubmissionKind):
    submission_type = "basic"

    def initialize(self) -> None:
        super().initialize()
        self.submission.profile = canonical(self.record.spec.profile)
        self.submission.engine = self.record.spec.engine or BUILT_IN_ENGINE

    def spec_faults(self, settings: Settings) -> list[Fault]:
        return preflight.check_spec(self.record.spec, settings)

    async def preflight(self, settings: Settings, devices: list[Device], hub_token: str) -> StageResult:
        raise_faults(await asyncio.to_thread(preflight.check_model, self.record, settings, devices, hub_token))
        architecture, size = self.submission.model_architecture, self.submission.model_size
        return StageResult(f"{architecture}, {size} parameters, revision {self.submission.model_revision[:12]}")

    async def store(self, host: Host, hub_token: str) -> StageResult:
        holder, receipt = self.submission.submission_id, self.submission.receipt
        request = CreateArtifactRequest(draft=self.record.draft, holder=holder, receipt=receipt)
        response = await host.peers.storage.CreateArtifact(request)
        self.submission.artifact.CopyFrom(response.artifact)
        await reward_models.store(self.record, host, hub_token)
        return StageResult(f"{len(response.artifact.files)} files as {response.artifact.digest[:19]}", response.cached)

    def template_request(self) -> RenderTemplateRequest:
        return RenderTemplateRequest(
            artifact_digest=self.submission.artifact.digest,
            holder=self.submission.submission_id,
            memory_bytes=self.record.serving_bytes[self.submission.profile],
            engine=server_of(self.record.spec),
        )
