"""A submission that an external OpenAI-compatible endpoint answers. It has no weights to quantize or store."""

import contextlib
from typing import ClassVar

from greenroom.core import endpoints, names
from greenroom.core.errors import Fault, raise_faults
from greenroom.core.io.proto_json import field_or_none
from greenroom.core.settings import Settings
from greenroom.gateway.submissions.kinds.base import SubmissionKind
from greenroom.gateway.submissions.states import StageResult
from greenroom.prompts.spec import LIKELIHOOD, spec_faults
from greenroom.protocols.endpoint_client import EndpointClient
from greenroom.v1.deployer_pb2 import RenderTemplateRequest
from greenroom.v1.generation_pb2 import GenerationParams
from greenroom.v1.submission_pb2 import Spec
from greenroom.workers.devices import Device

WEIGHTS_FIELDS = ("profile", "engine", "max_kl", "calibration")
REWARD_FIELDS = ("reward_formatter", "reward_max_input_tokens", "reward_label")
OPENAI_PARAMS = (
    "temperature",
    "top_p",
    "presence_penalty",
    "frequency_penalty",
    "max_input_tokens",
    "max_output_tokens",
)
MAX_LISTED_MODELS = 20


class Endpoint(SubmissionKind):
    submission_type = "endpoint"
    unsupported: ClassVar = {
        "challenge": "an outside endpoint, which has no weights to train",
        "preview": "an outside endpoint, which has no tokenizer here, so its prompt cannot be shown",
        "reward_model": "an outside endpoint, which computes its own replies",
    }
    stages_on_request = ("profile",)  # a load test could run up the endpoint's bill

    @staticmethod
    def accepts(model: str) -> bool:
        return endpoints.is_endpoint(model)

    @staticmethod
    def require_allowed(model: str, settings: Settings) -> None:
        endpoints.allowed(model, settings)

    @staticmethod
    def locate(model: str) -> tuple[str, str]:
        return str(endpoints.parse(model)), ""

    @staticmethod
    def portable_settings(spec: Spec) -> Spec:
        params = {name: field_or_none(spec.generation_params, name) for name in OPENAI_PARAMS}
        return Spec(generation_params=GenerationParams(**params))

    def initialize(self) -> None:
        """Each of best_of's candidates costs a request, and some endpoints refuse top_k, so both are off by default."""
        super().initialize()
        params, requested = self.submission.generation_params, self.record.spec.generation_params
        self.submission.best_of = params.best_of = requested.best_of or 1
        params.top_k = requested.top_k

    def slug(self) -> str:
        endpoint = endpoints.parse(self.submission.model_repo)
        return names.slug(endpoint.model or endpoint.host)

    def has_stage(self, name: str) -> bool:
        return name not in ("quantize", "store")

    def spec_faults(self, settings: Settings) -> list[Fault]:
        spec, problem = self.record.spec, "does not apply to an endpoint, which computes its own replies"
        fields = [field.name for field, _ in spec.ListFields() if field.name in WEIGHTS_FIELDS + REWARD_FIELDS]
        if spec.reward_model not in ("", "default", LIKELIHOOD):
            fields.append("reward_model")
        return spec_faults(spec, settings) + [Fault(field, problem) for field in fields]

    async def preflight(self, settings: Settings, devices: list[Device], hub_token: str) -> StageResult:
        endpoint, faults = endpoints.parse(self.record.source), self.spec_faults(settings)
        async with contextlib.aclosing(EndpointClient(settings)) as client:
            served = await client.models(self.record.source)
        model = endpoint.model or (served[0] if len(served) == 1 else "")
        choices = ", ".join(served[:MAX_LISTED_MODELS])
        if not model:
            found = f"it serves {choices}" if served else f"{endpoint.url}/models lists none"
            faults.append(Fault("model", f"name the endpoint's model after '#'; {found}"))
        elif served and model not in served:
            faults.append(Fault("model", f"{endpoint.url} has no model {model!r}; it serves {choices}"))
        raise_faults(faults)
        self.record.source, self.submission.language_model = str(endpoint._replace(model=model)), model
        return StageResult(f"it serves {model}")

    def template_request(self) -> RenderTemplateRequest:
        return RenderTemplateRequest(endpoint=self.record.source, holder=self.submission.submission_id)
