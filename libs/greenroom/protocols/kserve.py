"""KServe's V1 protocol. An instance is a conversation or a prompt, and a prediction its best-of-N reply."""

from typing import Annotated, Any

from pydantic import BaseModel, Field
from starlette.requests import Request

from greenroom.core.aio.tasks import gather_or_cancel
from greenroom.core.errors import Fault, GreenroomError, raise_faults
from greenroom.core.io.proto_json import fill, to_document
from greenroom.core.io.validation import violations
from greenroom.protocols.backend import Backend
from greenroom.protocols.handler import Json, parse
from greenroom.protocols.openai_requests import MAX_PROMPTS, Seed
from greenroom.v1.generation_pb2 import GenerationParams
from greenroom.v1.predictor_pb2 import PredictRequest


class Predict(BaseModel):
    instances: Annotated[list[Any], Field(min_length=1, max_length=MAX_PROMPTS)]
    generation_params: Json = {}
    seed: Seed = None


def describe(error: GreenroomError) -> Json:
    return {"error": str(error)}


async def predict(backend: Backend, call: Request, body: bytes) -> Json:
    parsed, changes = parse(Predict, body), GenerationParams()
    settings = await backend.settings(call.path_params["name"], parsed.seed)
    faults = fill(changes, parsed.generation_params, "generation_params.")
    if changes.HasField("stopping_words"):
        settings.generation_params.ClearField("stopping_words")  # or the lists would be joined
    settings.MergeFrom(PredictRequest(generation_params=changes, seed=parsed.seed))
    requests = [PredictRequest(text=text if isinstance(text, str) else None) for text in parsed.instances]
    for index, (instance, request) in enumerate(zip(parsed.instances, requests, strict=True)):
        request.MergeFrom(settings)
        if not isinstance(instance, str):
            at = f"instances[{index}]."
            invalid = fill(request.conversation, instance, at)
            faults += invalid or [Fault(at + field, problem) for field, problem in violations(request.conversation)]
    raise_faults(faults + violations(changes))
    return {"predictions": [to_document(reply) for reply in await gather_or_cancel(map(backend.predict, requests))]}
