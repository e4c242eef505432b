"""The base class of the kinds of submission."""

import json
from typing import ClassVar

from google.protobuf import json_format

from greenroom.core import names
from greenroom.core.errors import Fault
from greenroom.core.settings import Settings
from greenroom.gateway.submissions.generation_settings import apply_defaults, predict_request
from greenroom.gateway.submissions.states import StageResult
from greenroom.prompts.spec import LIKELIHOOD
from greenroom.rpc.server import Host
from greenroom.stores.source import locate, short_name
from greenroom.v1.deployer_pb2 import CreateDeploymentResponse, RenderTemplateRequest, Template
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.submission_pb2 import Spec
from greenroom.workers.devices import Device


class SubmissionKind:
    """Wraps a record with all that depends on its kind. The defaults suit one model with one deployment.

    A method that belongs to a stage must be implemented only by the kinds that have that stage.
    """

    submission_type: ClassVar[str]  # stored in the record
    # Why the kind refuses "resubmit", "blend", "challenge", "preview", "reward_model" or a background stage.
    unsupported: ClassVar[dict[str, str]] = {}
    stages_on_request: ClassVar[tuple[str, ...]] = ()  # background stages that do not start automatically

    def __init__(self, record: Case) -> None:
        self.record, self.submission = record, record.submission

    @staticmethod
    def accepts(model: str) -> bool:
        """Whether the `model` of a request names a model of this kind."""
        return False

    @staticmethod
    def require_allowed(model: str, settings: Settings) -> None:
        """Raises Forbidden if the operator's settings let nobody submit `model`."""

    @staticmethod
    def locate(model: str) -> tuple[str, str]:
        """Splits `model` into its source and the requested revision."""
        return locate(model)

    @staticmethod
    def portable_settings(spec: Spec) -> Spec:
        """The part of another kind's spec that applies to this kind."""
        return spec

    def initialize(self) -> None:
        """Fills in the fields of a new record that depend on its kind."""
        self.submission.reward_model = self.record.spec.reward_model or "default"
        self.submission.reward_used = LIKELIHOOD
        apply_defaults(self.record, has_chat_template=True)  # preflight corrects this once it has read the tokenizer

    def slug(self) -> str:
        """The submission's id without its version."""
        return names.slug(short_name(self.submission.model_repo))

    def has_stage(self, name: str) -> bool:
        return True

    def refusal(self, operation: str) -> str:
        """The error message for an operation that this kind does not support, or else an empty string."""
        reason = self.unsupported.get(operation)
        return f"{self.submission.submission_id or self.record.source} is {reason}" if reason else ""

    def spec_faults(self, settings: Settings) -> list[Fault]:
        """The faults that can be found without reading the model."""
        raise NotImplementedError

    async def preflight(self, settings: Settings, devices: list[Device], hub_token: str) -> StageResult:
        """Reads the model and pins it in the record. Raises BadInput with all faults, the spec's included."""
        raise NotImplementedError

    async def store(self, host: Host, hub_token: str) -> StageResult:
        """Stores or holds the artifacts that the submission needs."""
        raise NotImplementedError

    def template_request(self) -> RenderTemplateRequest:
        raise NotImplementedError

    def templates(self) -> dict[str, Template]:
        """What to deploy, by the name under which the deployment is held."""
        return {self.submission.submission_id: self.record.template}

    def set_deployments(self, responses: list[CreateDeploymentResponse]) -> StageResult:
        """Records the deployments that were made from `templates`."""
        deployment = responses[0].result
        self.submission.deployment, self.submission.device = deployment.name, deployment.device
        summary = f"predictor {deployment.pid or deployment.machine} on {deployment.device}"
        return StageResult(summary, responses[0].cached)

    def predict_requests(self) -> list[PredictRequest]:
        """For each model that can answer, a request with its settings and no prompt."""
        return [predict_request(self.submission)]

    def fingerprint(self) -> str:
        """A hash of all that affects a reply. It is empty until the template stage is done."""
        submission, template = self.submission, self.record.template
        if not self.record.HasField("template"):
            return ""
        parts = submission.generation_params, submission.formatter, submission.reward
        settings = [part.SerializeToString(deterministic=True) for part in parts]
        if variables := json_format.MessageToDict(submission.chat_template_kwargs):
            settings.append(json.dumps(variables, sort_keys=True).encode())
        weights = submission.artifact.digest or template.endpoint or submission.submission_id
        return names.fingerprint(weights, template.engine, *settings)
