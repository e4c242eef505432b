"""A service's stubs for the others."""

from __future__ import annotations

from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health_pb2, health_pb2_grpc
from opentelemetry import propagate

from greenroom.core.errors import Unavailable
from greenroom.core.settings import Settings
from greenroom.rpc import directory
from greenroom.rpc.policy import channel_options
from greenroom.v1 import (
    deployer_pb2,
    judge_pb2,
    predictor_pb2,
    quantizer_pb2,
    scorer_pb2,
    storage_pb2,
    stress_checker_pb2,
    trainer_pb2,
)
from greenroom.v1 import deployer_pb2_grpc as deployer
from greenroom.v1 import judge_pb2_grpc as judge
from greenroom.v1 import predictor_pb2_grpc as predictor
from greenroom.v1 import quantizer_pb2_grpc as quantizer
from greenroom.v1 import scorer_pb2_grpc as scorer
from greenroom.v1 import storage_pb2_grpc as storage
from greenroom.v1 import stress_checker_pb2_grpc as stress_checker
from greenroom.v1 import trainer_pb2_grpc as trainer

HEALTH_SECONDS = 2
MAX_PREDICTORS = 64


class Peers:
    """Addresses are looked up at each use, so services can start in any order and restart on other ports."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._channels: dict[tuple[str, str], grpc.aio.Channel] = {}
        self._predictors: dict[str, predictor.PredictorServiceAsyncStub] = {}

    @property
    def storage(self) -> storage.StorageServiceAsyncStub:
        return storage.StorageServiceStub(self._channel(storage_pb2, self.required("storage")))

    @property
    def quantizer(self) -> quantizer.QuantizerServiceAsyncStub:
        return quantizer.QuantizerServiceStub(self._channel(quantizer_pb2, self.required("quantizer")))

    @property
    def deployer(self) -> deployer.DeployerServiceAsyncStub:
        return deployer.DeployerServiceStub(self._channel(deployer_pb2, self.required("deployer")))

    @property
    def stress_checker(self) -> stress_checker.StressCheckerServiceAsyncStub:
        return stress_checker.StressCheckerServiceStub(
            self._channel(stress_checker_pb2, self.required("stress_checker"))
        )

    @property
    def scorer(self) -> scorer.ScorerServiceAsyncStub:
        return scorer.ScorerServiceStub(self._channel(scorer_pb2, self.required("scorer")))

    @property
    def trainer(self) -> trainer.TrainerServiceAsyncStub:
        return trainer.TrainerServiceStub(self._channel(trainer_pb2, self.required("trainer")))

    def judge(self, address: str) -> judge.JudgeServiceAsyncStub:
        return judge.JudgeServiceStub(_open(judge_pb2, address))

    def predictor(self, address: str) -> predictor.PredictorServiceAsyncStub:
        """The stubs that were used last are kept. A channel closes once its last call has let go of it."""
        stub = self._predictors.pop(address, None) or predictor.PredictorServiceStub(_open(predictor_pb2, address))
        self._predictors[address] = stub
        if len(self._predictors) > MAX_PREDICTORS:
            del self._predictors[next(iter(self._predictors))]
        return stub

    def address(self, service: str) -> str | None:
        if configured := getattr(self._settings, f"{service}_address", ""):
            return str(configured)
        listing = directory.look_up(self._settings.home, service)
        return listing.address if listing else None

    async def is_serving(self, address: str) -> bool:
        async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            try:
                check = health_pb2_grpc.HealthStub(channel).Check(
                    health_pb2.HealthCheckRequest(), timeout=HEALTH_SECONDS
                )
                return bool((await check).status == health_pb2.HealthCheckResponse.SERVING)
            except grpc.RpcError:
                return False

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close()

    def required(self, service: str) -> str:
        if address := self.address(service):
            return address
        advice = f"run `greenroom serve {service}`, or set GREENROOM_{service.upper()}_ADDRESS"
        raise Unavailable(f"the {service} service is not running; {advice}")

    def _channel(self, protos: Any, address: str) -> grpc.aio.Channel:
        if (key := (protos.DESCRIPTOR.name, address)) not in self._channels:
            self._channels[key] = _open(protos, address)
        return self._channels[key]


def _open(protos: Any, address: str) -> grpc.aio.Channel:
    service: ServiceDescriptor = next(iter(protos.DESCRIPTOR.services_by_name.values()))
    interceptors: list[Any] = [_TracedCall(), _TracedStream()]
    return grpc.aio.insecure_channel(address, channel_options(service), interceptors=interceptors)


# OpenTelemetry's own aio client interceptors wait for the call inside the interceptor, where a
# cancellation no longer reaches the server. These only pass the trace on.
async def _with_trace(self: object, continuation: Any, client_call_details: Any, request: Any) -> Any:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    metadata = grpc.aio.Metadata(*(client_call_details.metadata or ()), *carrier.items())
    return await continuation(client_call_details._replace(metadata=metadata), request)


class _TracedCall(grpc.aio.UnaryUnaryClientInterceptor):
    intercept_unary_unary = _with_trace


class _TracedStream(grpc.aio.UnaryStreamClientInterceptor):
    intercept_unary_stream = _with_trace
