"""Turns a request into a new submission: looks up what it names, checks its spec, and starts its pipeline."""

from dataclasses import dataclass

from greenroom.core.errors import Unavailable, raise_faults
from greenroom.core.names import JobName, fingerprint
from greenroom.gateway.lifecycle import Lifecycle
from greenroom.gateway.pipeline.stages.registry import add_pipeline_stages
from greenroom.gateway.submissions import builder
from greenroom.gateway.submissions.kinds.registry import kind_of
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.submissions.states import find_stage
from greenroom.prompts.spec import reward_source
from greenroom.rpc.jobs import finished_job
from greenroom.rpc.server import Host
from greenroom.v1.gateway_pb2 import CreateBlendRequest, CreateSubmissionRequest, ResubmitSubmissionRequest
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Stage
from greenroom.workers.devices import Device


@dataclass
class Submitter:
    """Its methods are idempotent for a request that has a `request_id`, so a workflow's step can call them."""

    host: Host
    submissions: SubmissionRepository
    lifecycle: Lifecycle
    devices: list[Device]

    async def submit(self, request: CreateSubmissionRequest, hub_token: str) -> Case:
        return await self._check_and_create(await self.build(request), request, hub_token)

    async def resubmit(self, request: ResubmitSubmissionRequest, hub_token: str) -> Case:
        record = builder.next_version(await self.submissions.get(request.name), request)
        return await self._check_and_create(record, request, hub_token)

    async def blend(self, request: CreateBlendRequest) -> Case:
        record = builder.blend([await self.submissions.get(name) for name in request.submissions], request)
        request_hash = fingerprint(request.SerializeToString(deterministic=True))
        return await self.lifecycle.create(record, request.request_id, request_hash, hub_token="")

    async def build(self, request: CreateSubmissionRequest) -> Case:
        """The record for a request, neither checked nor stored."""
        is_job = JobName.matches(request.model) and not request.upload
        job = await finished_job(self.host.peers, request.model, "model") if is_job else None
        return builder.first_version(request, job)

    async def preflight(self, record: Case, hub_token: str) -> None:
        """Checks a record that is not stored, and pins its model. Raises BadInput with all of its faults."""
        await self._resolve_reward_model(record)
        kind, settings = kind_of(record), self.host.settings
        try:  # preflight reports the spec's faults together with the model's
            await kind.preflight(settings, self.devices, hub_token)
        except Unavailable:
            raise_faults(kind.spec_faults(settings))
            raise

    async def store_only(self, record: Case, hub_token: str) -> Case:
        """Submits a checked record without deploying it. It ends inactive, and `redeploy` can put it in service."""
        record.store_only = True
        return await self.lifecycle.create(record, "", "", hub_token)

    async def _check_and_create(
        self, record: Case, request: CreateSubmissionRequest | ResubmitSubmissionRequest, hub_token: str
    ) -> Case:
        await self._resolve_reward_model(record)
        if not (kind_of(record).spec_faults(self.host.settings) or request.validate_only):
            request_hash = fingerprint(request.SerializeToString(deterministic=True))
            return await self.lifecycle.create(record, request.request_id, request_hash, hub_token)
        await self.preflight(record, hub_token)
        add_pipeline_stages(record)
        find_stage(record, "preflight").MergeFrom(Stage(status=Stage.STATUS_DONE, attempts=1))
        return record

    async def _resolve_reward_model(self, record: Case) -> None:
        reward = reward_source(record.spec, self.host.settings)
        if JobName.matches(reward) and not (record.reward_revision or kind_of(record).refusal("reward_model")):
            builder.use_trained_reward_model(record, await finished_job(self.host.peers, reward, "reward_model"))
