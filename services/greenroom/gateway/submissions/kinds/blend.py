"""A submission in which each turn is answered by one of several other submissions, chosen at random."""

from typing import ClassVar

from greenroom.core.names import fingerprint
from greenroom.gateway.submissions.kinds.base import SubmissionKind
from greenroom.gateway.submissions.states import StageResult
from greenroom.rpc.server import Host
from greenroom.v1.deployer_pb2 import CreateDeploymentResponse, Template
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.storage_pb2 import HoldArtifactRequest


class Blend(SubmissionKind):
    """It holds its members' artifacts and deployments itself, so it outlives their teardown."""

    submission_type = "blend"
    unsupported: ClassVar = {
        "resubmit": "a blend; resubmit its members, and blend them again",
        "blend": "itself a blend; name its members",
        "challenge": "a blend, which has no weights of its own; challenge a member",
        "preview": "a blend, which has no tokenizer here, so its prompt cannot be shown",
        "profile": "a blend, which has no latency curve; profile its members",
    }

    def initialize(self) -> None:
        self.submission.ranking_group = "blended"
        self.submission.members.extend(member.submission_id for member in self.record.members)

    def has_stage(self, name: str) -> bool:
        return name in ("store", "deploy", "family_friendly")

    async def store(self, host: Host, hub_token: str) -> StageResult:
        weights = {member.template.artifact_digest for member in self.record.members}
        rewards = {member.request.reward.artifact_digest for member in self.record.members}
        for digest in (weights | rewards) - {""}:
            request = HoldArtifactRequest(digest=digest, holder=self.submission.submission_id)
            await host.peers.storage.HoldArtifact(request)
        return StageResult("its members' artifacts", cached=True)

    def templates(self) -> dict[str, Template]:
        """The deployer allows one deployment for each holder, so each member is held under a separate name."""
        blend_id = self.submission.submission_id
        return {f"{blend_id}/{member.submission_id}": member.template for member in self.record.members}

    def set_deployments(self, responses: list[CreateDeploymentResponse]) -> StageResult:
        for member, response in zip(self.record.members, responses, strict=True):
            member.request.deployment = response.result.name
        return StageResult(f"the predictors of {', '.join(self.submission.members)}")

    def predict_requests(self) -> list[PredictRequest]:
        return [member.request for member in self.record.members]

    def fingerprint(self) -> str:
        return fingerprint(*sorted(member.fingerprint for member in self.record.members))
