"""Submissions that an outside endpoint answers. They have no weights, so there is nothing to quantize or store."""

import contextlib

from greenroom.core import endpoints
from greenroom.core.errors import Fault
from greenroom.core.settings import Settings
from greenroom.prompts.spec import LIKELIHOOD
from greenroom.protocols.endpoint_client import Caller
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Spec

FOR_WEIGHTS = (
    "profile",
    "engine",
    "max_kl",
    "calibration",
    "reward_formatter",
    "reward_max_input_tokens",
    "reward_label",
)
LISTED_MODELS = 20


def spec_faults(spec: Spec) -> list[Fault]:
    named = [field.name for field, _ in spec.ListFields() if field.name in FOR_WEIGHTS]
    if spec.reward_model not in ("", "default", LIKELIHOOD):
        named.append("reward_model")
    return [Fault(name, "does not apply to an endpoint, which computes its own replies") for name in named]


async def preflight(case: Case, settings: Settings) -> list[Fault]:
    """Pins the model's name."""
    outside = endpoints.parse(case.source)
    async with contextlib.aclosing(Caller(settings)) as caller:
        served = await caller.models(case.source)
    model, choices = outside.model or (served[0] if len(served) == 1 else ""), ", ".join(served[:LISTED_MODELS])
    if not model:
        found = f"it serves {choices}" if served else f"{outside.url}/models lists none"
        return [Fault("model", f"name the endpoint's model after '#'; {found}")]
    if served and model not in served:
        return [Fault("model", f"{outside.url} has no model {model!r}; it serves {choices}")]
    case.source = str(outside._replace(model=model))
    case.submission.language_model = model
    return []
