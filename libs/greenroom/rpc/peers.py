"""The gRPC stubs with which a service calls the others."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health_pb2, health_pb2_grpc
from opentelemetry import propagate

from greenroom.core.errors import Unavailable
from greenroom.core.settings import Settings
from greenroom.rpc import discovery
from greenroom.rpc.credentials import Metadata, bearer_metadata, is_loopback
from greenroom.rpc.policy import PINGS, channel_options
from greenroom.v1 import (
    deployer_pb2,
    judge_pb2,
    loops_pb2,
    predictor_pb2,
    quantizer_pb2,
    scorer_pb2,
    storage_pb2,
    stress_checker_pb2,
    trainer_pb2,
)
from greenroom.v1 import deployer_pb2_grpc as deployer
from greenroom.v1 import judge_pb2_grpc as judge
from greenroom.v1 import loops_pb2_grpc as loops
from greenroom.v1 import predictor_pb2_grpc as predictor
from greenroom.v1 import quantizer_pb2_grpc as quantizer
from greenroom.v1 import scorer_pb2_grpc as scorer
from greenroom.v1 import storage_pb2_grpc as storage
from greenroom.v1 import stress_checker_pb2_grpc as stress_checker
from greenroom.v1 import trainer_pb2_grpc as trainer

if TYPE_CHECKING:
    from greenroom.core.cluster.replica import Replica
    from greenroom.v1.storage_pb2_grpc import StorageServiceAsyncStub

HEALTH_SECONDS = 2
MAX_CHANNELS = 128


class Peers:
    """Stubs for the other services.

    Addresses are looked up at each use, so services can start in any order and restart on other ports.
    """

    def __init__(self, settings: Settings, replica: Replica | None = None) -> None:
        self._settings, self._replica = settings, replica
        self.credentials = bearer_metadata(settings.effective_service_token)
        self._channels: dict[tuple[str, str], grpc.aio.Channel] = {}

    @property
    def storage(self) -> StorageServiceAsyncStub:
        return self.storage_at(self.required("storage"))

    @property
    def quantizer(self) -> quantizer.QuantizerServiceAsyncStub:
        return quantizer.QuantizerServiceStub(self.channel(quantizer_pb2, self.required("quantizer")))

    @property
    def deployer(self) -> deployer.DeployerServiceAsyncStub:
        """With the process runtime, calls go to the oldest replica, which runs all predictors."""
        most = 1 if self._settings.runtime == "process" else None
        return deployer.DeployerServiceStub(self.channel(deployer_pb2, self.required("deployer", most)))

    @property
    def stress_checker(self) -> stress_checker.StressCheckerServiceAsyncStub:
        return stress_checker.StressCheckerServiceStub(
            self.channel(stress_checker_pb2, self.required("stress_checker"))
        )

    @property
    def scorer(self) -> scorer.ScorerServiceAsyncStub:
        return scorer.ScorerServiceStub(self.channel(scorer_pb2, self.required("scorer")))

    @property
    def trainer(self) -> trainer.TrainerServiceAsyncStub:
        return trainer.TrainerServiceStub(self.channel(trainer_pb2, self.required("trainer")))

    def storage_at(self, address: str) -> StorageServiceAsyncStub:
        return storage.StorageServiceStub(self.channel(storage_pb2, address))

    def judge(self, address: str) -> judge.JudgeServiceAsyncStub:
        return judge.JudgeServiceStub(self.channel(judge_pb2, address))

    def loops(self, address: str) -> loops.LoopServiceAsyncStub:
        return loops.LoopServiceStub(self.channel(loops_pb2, address))

    def predictor(self, address: str) -> predictor.PredictorServiceAsyncStub:
        return predictor.PredictorServiceStub(self.channel(predictor_pb2, address))

    def channel(self, protos: Any, target: str) -> grpc.aio.Channel:
        """A channel from a least-recently-used cache. One that is evicted closes when its last call ends."""
        service: ServiceDescriptor = next(iter(protos.DESCRIPTOR.services_by_name.values()))
        if not (channel := self._channels.pop((service.name, target), None)):
            options = channel_options(service, "round_robin") + (PINGS if self._needs_keepalive else [])
            interceptors: list[Any] = [_UnaryInterceptor(self.credentials), _StreamInterceptor(self.credentials)]
            channel = grpc.aio.insecure_channel(target, options, interceptors=interceptors)
        self._channels[service.name, target] = channel
        if len(self._channels) > MAX_CHANNELS:
            del self._channels[next(iter(self._channels))]
        return channel

    def addresses(self, service: str) -> list[str]:
        """The addresses of a service's replicas, oldest first."""
        if configured := getattr(self._settings, f"{service}_address", ""):
            return [configured]
        if self._replica:
            return self._replica.addresses(service)
        if self._settings.database:
            from greenroom.core.cluster.replica import look_up

            return look_up(self._settings, service)
        listing = discovery.look_up(self._settings.home, service)
        return [listing.address] if listing else []

    def required(self, service: str, most: int | None = None) -> str:
        """A gRPC target that balances over a service's replicas, or over the `most` oldest of them."""
        match self.addresses(service)[:most]:
            case []:
                advice = f"run `greenroom serve {service}`, or set GREENROOM_{service.upper()}_ADDRESS"
                raise Unavailable(f"the {service} service is not running; {advice}")
            case [address]:
                return address
            case several:
                return f"{'ipv6' if several[0].startswith('[') else 'ipv4'}:{','.join(several)}"

    async def oldest_serving(self, service: str) -> str:
        """The oldest healthy replica. All callers pick the same one, as work that stays on one disk needs."""
        *older, newest = self.addresses(service) or [""]
        for address in older:
            if await self.is_serving(address):
                return address
        return newest or self.required(service)

    async def is_serving(self, address: str) -> bool:
        async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            try:
                stub = health_pb2_grpc.HealthStub(channel)
                check = stub.Check(health_pb2.HealthCheckRequest(), timeout=HEALTH_SECONDS)
                return bool((await check).status == health_pb2.HealthCheckResponse.SERVING)
            except grpc.RpcError:
                return False

    async def close(self) -> None:
        for channel in [*self._channels.values()]:
            await channel.close()

    @property
    def _needs_keepalive(self) -> bool:
        """Whether to send keepalive pings. On loopback they would drop connections when a laptop wakes from sleep."""
        return not is_loopback(self._settings.host)


# OpenTelemetry's own aio client interceptors wait for the call inside the interceptor, where a
# cancellation no longer reaches the server. These only pass the trace on, with the service token.
class _PropagateContext:
    def __init__(self, credentials: Metadata) -> None:
        self._credentials = credentials

    async def intercept(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        carrier = dict(self._credentials)
        propagate.inject(carrier)
        metadata = grpc.aio.Metadata(*(client_call_details.metadata or ()), *carrier.items())
        return await continuation(client_call_details._replace(metadata=metadata), request)


class _UnaryInterceptor(_PropagateContext, grpc.aio.UnaryUnaryClientInterceptor):
    intercept_unary_unary = _PropagateContext.intercept


class _StreamInterceptor(_PropagateContext, grpc.aio.UnaryStreamClientInterceptor):
    intercept_unary_stream = _PropagateContext.intercept
