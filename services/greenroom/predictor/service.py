"""The gRPC servicer of PredictorService."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from greenroom.core.errors import Unavailable
from greenroom.predictor.model import Model
from greenroom.rpc.server import Host, Service
from greenroom.v1 import predictor_pb2 as pb
from greenroom.v1 import predictor_pb2_grpc as stubs
from greenroom.v1.generation_pb2 import Reply, ReplyUpdate


class Predictor(stubs.PredictorServiceServicer):
    def __init__(self, host: Host, model: Model, deployment: str) -> None:
        self._model, self._deployment = model, deployment
        self._tokens = host.telemetry.meter.create_counter("greenroom.predictor.tokens", "{token}", "Tokens computed")

    async def Predict(self, request: pb.PredictRequest, context: Any) -> Reply:
        self._check_deployment(request)
        reply = await self._model.reply(request)
        self._count_tokens(reply)
        return reply

    async def StreamPredict(self, request: pb.PredictRequest, context: Any) -> AsyncGenerator[ReplyUpdate, None]:
        self._check_deployment(request)
        async with contextlib.aclosing(self._model.stream(request)) as updates:
            async for update in updates:
                yield update
        self._count_tokens(update.result)

    async def GetLoad(self, request: pb.GetLoadRequest, context: Any) -> pb.Load:
        return self._model.activity.load()

    async def Drain(self, request: pb.DrainRequest, context: Any) -> pb.Load:
        self._model.activity.drain()
        return self._model.activity.load()

    def _check_deployment(self, request: pb.PredictRequest) -> None:
        if request.deployment not in ("", self._deployment):
            raise Unavailable(f"{request.deployment} is no longer at this address")

    def _count_tokens(self, reply: Reply) -> None:
        self._tokens.add(reply.input_tokens, {"direction": "in"})
        self._tokens.add(reply.output_tokens, {"direction": "out"})


def service(model: Model, deployment: str = "") -> Service:
    @contextlib.asynccontextmanager
    async def open_predictor(host: Host) -> AsyncIterator[Predictor]:
        with contextlib.closing(model):
            yield Predictor(host, model, deployment)

    return Service("predictor", pb.DESCRIPTOR, stubs.add_PredictorServiceServicer_to_server, open_predictor)
