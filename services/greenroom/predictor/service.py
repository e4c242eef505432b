"""PredictorService."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from greenroom.predictor.model import Model
from greenroom.rpc.server import Host, Service
from greenroom.v1 import predictor_pb2 as pb
from greenroom.v1 import predictor_pb2_grpc as stubs
from greenroom.v1.generation_pb2 import Reply
from greenroom.v1.submission_pb2 import Spec


class Predictor(stubs.PredictorServiceServicer):
    def __init__(self, host: Host, model: Model) -> None:
        self._model = model
        self._tokens = host.telemetry.meter.create_counter("greenroom.predictor.tokens", "{token}", "Tokens computed")

    async def Predict(self, request: pb.PredictRequest, context: Any) -> Reply:
        formatter = request.formatter if request.HasField("formatter") else None
        spec = Spec(generation_params=request.generation_params, formatter=formatter)
        reply = await self._model.reply(request.conversation, spec, request.seed if request.HasField("seed") else None)
        self._tokens.add(reply.input_tokens, {"direction": "in"})
        self._tokens.add(sum(len(candidate.token_ids) for candidate in reply.candidates), {"direction": "out"})
        return reply


def service(model: Model) -> Service:
    @contextlib.asynccontextmanager
    async def open_predictor(host: Host) -> AsyncIterator[Predictor]:
        with contextlib.closing(model):
            yield Predictor(host, model)

    return Service("predictor", pb.DESCRIPTOR, stubs.add_PredictorServiceServicer_to_server, open_predictor)
