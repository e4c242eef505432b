"""What each stage does. All are safe to run again, and write their results into the case they are given."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from greenroom.core.endpoints import is_endpoint
from greenroom.core.errors import WrongState, refuse
from greenroom.core.formatting import byte_size, summary_of
from greenroom.core.io.proto_json import given
from greenroom.formats.profiles import kl_limit, over_limit
from greenroom.gateway.submissions import reward_models
from greenroom.gateway.submissions.builder import deployment_holders
from greenroom.gateway.submissions.preflight import faults_of
from greenroom.prompts.spec import server_of
from greenroom.rpc.progress import final_update
from greenroom.rpc.server import Host
from greenroom.v1.deployer_pb2 import CreateDeploymentRequest, RenderTemplateRequest
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.quantizer_pb2 import QuantizeRequest
from greenroom.v1.resources_pb2 import Progress
from greenroom.v1.storage_pb2 import CreateArtifactRequest, HoldArtifactRequest
from greenroom.v1.stress_checker_pb2 import RunStressCheckRequest
from greenroom.workers.devices import Hardware

OnProgress = Callable[[Progress], Awaitable[None]]


class Outcome(NamedTuple):
    summary: str
    cached: bool = False
    warning: str = ""


class Stages:
    def __init__(self, host: Host, hardware: Hardware) -> None:
        self._host, self._settings, self._peers, self._devices = host, host.settings, host.peers, hardware.devices
        self.hub_tokens: dict[str, str] = {}  # by submission, while it is pending, and in memory only

    async def preflight(self, case: Case, _: OnProgress) -> Outcome:
        record, token = case.submission, self.hub_tokens.get(case.submission.submission_id, "")
        if case.source.startswith("sha256:"):  # an upload, which `retry` and `resubmit` will need again
            await self._peers.storage.HoldArtifact(HoldArtifactRequest(digest=case.source, holder=record.submission_id))
        refuse(await faults_of(case, self._settings, self._devices, token))
        if is_endpoint(case.source):
            return Outcome(f"it serves {record.language_model}")
        return Outcome(
            f"{record.model_architecture}, {record.model_size} parameters, revision {record.model_revision[:12]}"
        )

    async def quantize(self, case: Case, on_progress: OnProgress) -> Outcome:
        """Takes the first of the case's profiles that keeps within the KL limit."""
        record, spec = case.submission, case.spec
        rejected: list[str] = []
        request = QuantizeRequest(
            source=case.source,
            revision=record.model_revision,
            holder=record.submission_id,
            hub_token=self.hub_tokens.get(record.submission_id, ""),
            memory_bytes=case.quantizing_bytes,
            calibration=spec.calibration,
            max_kl=kl_limit(spec),
        )
        for profile in case.profiles:
            request.profile = profile
            result = (await final_update(self._peers.quantizer.Quantize(request), on_progress)).result
            record.receipt.CopyFrom(result.receipt)
            if not (problem := over_limit(result.receipt, request.max_kl)):
                case.draft.CopyFrom(result.draft)
                record.profile = request.profile
                return Outcome("; ".join([summary_of(result.receipt), *rejected]), result.cached)
            rejected.append(f"not {request.profile} at KL {result.receipt.kl:.3g}")
        raise WrongState(str(problem))

    async def store(self, case: Case, _: OnProgress) -> Outcome:
        if case.members:
            return await self._hold_members(case)
        request = CreateArtifactRequest(
            draft=case.draft, holder=case.submission.submission_id, receipt=case.submission.receipt
        )
        response = await self._peers.storage.CreateArtifact(request)
        case.submission.artifact.CopyFrom(response.artifact)
        await reward_models.store(case, self._host, self.hub_tokens.get(case.submission.submission_id, ""))
        return Outcome(f"{len(response.artifact.files)} files as {response.artifact.digest[:19]}", response.cached)

    async def template(self, case: Case, _: OnProgress) -> Outcome:
        record = case.submission
        if is_endpoint(case.source):
            request = RenderTemplateRequest(endpoint=case.source, holder=record.submission_id)
            case.template.CopyFrom(await self._peers.deployer.RenderTemplate(request))
            return Outcome(f"{case.template.deployment_id}, a relay")
        request = RenderTemplateRequest(
            artifact_digest=record.artifact.digest,
            holder=record.submission_id,
            memory_bytes=case.serving_bytes[record.profile],
            engine=server_of(case.spec),
        )
        case.template.CopyFrom(await self._peers.deployer.RenderTemplate(request))
        return Outcome(f"{case.template.deployment_id}, about {byte_size(case.template.memory_bytes)} of memory")

    async def deploy(self, case: Case, on_progress: OnProgress) -> Outcome:
        record = case.submission
        if case.members:
            return await self._deploy_members(case, on_progress)
        request = CreateDeploymentRequest(template=case.template, holder=record.submission_id)
        update = await final_update(self._peers.deployer.CreateDeployment(request), on_progress)
        record.deployment, record.device = update.result.name, update.result.device
        record.gpu_counts.clear()
        record.gpu_counts.update(
            {d.description: 1 for d in self._devices if d.kind == "cuda" and d.name == record.device}
        )
        return Outcome(f"predictor {update.result.pid or update.result.machine} on {record.device}", update.cached)

    async def stress_check(self, case: Case, on_progress: OnProgress) -> Outcome:
        record, check = case.submission, case.submission.stress_check
        request = RunStressCheckRequest(
            deployment=record.deployment,
            formatter=given(record, "formatter"),
            chat_template_kwargs=given(record, "chat_template_kwargs"),
            reward=given(record, "reward"),
            generation_params=record.generation_params,
        )
        check.CopyFrom((await final_update(self._peers.stress_checker.RunStressCheck(request), on_progress)).result)
        if check.HasField("problem"):
            raise WrongState(check.problem)
        summary = f"{check.requests} requests, mean {check.mean:.2f} s, 90th percentile {check.percentiles['90']:.2f} s"
        warning = f"{check.empty_replies} replies had nothing in them; check the formatter and the stopping words"
        return Outcome(summary, warning=warning if check.empty_replies else "")

    async def _hold_members(self, blend: Case) -> Outcome:
        digests = {
            digest for m in blend.members for digest in (m.template.artifact_digest, m.request.reward.artifact_digest)
        }
        for digest in digests - {""}:
            await self._peers.storage.HoldArtifact(
                HoldArtifactRequest(digest=digest, holder=blend.submission.submission_id)
            )
        return Outcome("its members' artifacts", cached=True)

    async def _deploy_members(self, blend: Case, on_progress: OnProgress) -> Outcome:
        for member, holder in zip(blend.members, deployment_holders(blend), strict=True):
            request = CreateDeploymentRequest(template=member.template, holder=holder)
            update = await final_update(self._peers.deployer.CreateDeployment(request), on_progress)
            member.request.deployment = update.result.name
        return Outcome(f"the predictors of {', '.join(blend.submission.members)}")
