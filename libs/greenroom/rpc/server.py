"""Runs a service as a gRPC server, with health checks, reflection, tracing and graceful shutdown."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import grpc
from google.protobuf.descriptor import FileDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from opentelemetry.instrumentation.grpc import aio_server_interceptor

from greenroom.core.aio.locks import KeyedLocks
from greenroom.core.aio.loops import Loops
from greenroom.core.errors import WrongState
from greenroom.core.settings import Settings
from greenroom.core.telemetry.setup import Telemetry
from greenroom.rpc.credentials import ServiceAuthorizer, is_loopback, split_address
from greenroom.rpc.interceptor import OURS, ServerInterceptor
from greenroom.rpc.listening import advertised_address, bound_addresses, check_exposure, endpoint, is_private
from greenroom.rpc.peers import Peers
from greenroom.rpc.policy import SERVER_OPTIONS
from greenroom.rpc.status import to_error
from greenroom.v1 import loops_pb2_grpc
from greenroom.v1.loops_pb2 import ListFailingLoopsRequest, ListFailingLoopsResponse

if TYPE_CHECKING:
    from greenroom.core.cluster.replica import Replica

GRACE_SECONDS = 2

# When a caller vanishes in the middle of a stream, gRPC leaves the tracing interceptor's generator to the garbage
# collector. Its span still ends, but in another context, about which OpenTelemetry would log a traceback.
logging.getLogger("opentelemetry.context").addFilter(lambda record: "Failed to detach context" not in record.msg)


@dataclass(frozen=True)
class Host:
    """What the server gives a service: its settings, telemetry, peers and addresses."""

    settings: Settings
    telemetry: Telemetry
    peers: Peers
    address: str
    local_address: str  # for callers in the same home. A public gateway has a separate port for them
    replica: "Replica | None"  # on PostgreSQL
    loops: Loops

    def locks(self, subject: str) -> KeyedLocks:
        """Locks by key that hold across all replicas. `subject` names the kind of key."""
        replica = self.replica
        return KeyedLocks(lambda key: replica.lock(f"{subject}/{key}")) if replica else KeyedLocks()


@dataclass(frozen=True)
class Service:
    """Declares a service. Each service's `service.py` has one, named SERVICE."""

    name: str
    proto: FileDescriptor
    add_to_server: Callable[[Any, Any], None]
    open: Callable[[Host], contextlib.AbstractAsyncContextManager[Any]]  # yields the servicer
    is_front: bool = False  # users call it: it has TLS, and its servicer has an `authorizer`
    more_protos: tuple[FileDescriptor, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def full_names(self) -> list[str]:
        protos = (self.proto, *self.more_protos)
        return [service.full_name for proto in protos for service in proto.services_by_name.values()]


class _LoopService(loops_pb2_grpc.LoopServiceServicer):
    def __init__(self, loops: Loops) -> None:
        self._loops = loops

    async def ListFailingLoops(self, request: ListFailingLoopsRequest, context: Any) -> ListFailingLoopsResponse:
        return ListFailingLoopsResponse(loops=self._loops.failing.values())


@contextlib.asynccontextmanager
async def serving(
    service: Service,
    settings: Settings,
    port: int = 0,
    telemetry: Telemetry | None = None,
    replica: "Replica | None" = None,
) -> AsyncIterator[Host]:
    """Serves for as long as the block lasts."""
    has_tokens = bool(settings.admin_token if service.is_front else settings.effective_service_token)
    check_exposure(settings, has_tokens, "admin_token" if service.is_front else "service_token", service.is_front)
    async with contextlib.AsyncExitStack() as stack:
        if telemetry is None:
            telemetry = Telemetry(service.name, settings)
            stack.push_async_callback(asyncio.to_thread, telemetry.shutdown)
        tracing = aio_server_interceptor(telemetry.tracer_provider, lambda call: call.method.startswith(OURS))
        interceptor = ServerInterceptor(telemetry.meter, ServiceAuthorizer(settings.effective_service_token))
        server = grpc.aio.server(interceptors=[tracing, interceptor], options=[*SERVER_OPTIONS, *service.options])
        peers = Peers(settings, replica)
        addresses = _listen(server, settings, port, service.is_front)
        host = Host(settings, telemetry, peers, *addresses, replica, Loops(service.name, to_error))

        stack.push_async_callback(peers.close)
        if is_private(settings, has_tokens):
            interceptor.private_listeners = bound_addresses(settings.host, split_address(host.address)[1])
            if host.local_address != host.address:
                interceptor.private_listeners.append(split_address(host.local_address))
        servicer = await stack.enter_async_context(service.open(host))
        service.add_to_server(servicer, server)
        if service.is_front:
            interceptor.authorizer = servicer.authorizer
        else:
            loops_pb2_grpc.add_LoopServiceServicer_to_server(_LoopService(host.loops), server)

        checks = health.aio.HealthServicer()
        for name in service.full_names:
            await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection.enable_server_reflection([*service.full_names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)

        await server.start()
        stack.push_async_callback(server.stop, GRACE_SECONDS)
        stack.push_async_callback(checks.enter_graceful_shutdown)
        if replica:
            await replica.publish(host.address)
            stack.push_async_callback(replica.publish, None)
        yield host


def _listen(server: grpc.aio.Server, settings: Settings, port: int, is_front: bool) -> tuple[str, str]:
    """Binds the server's ports. Returns its advertised address, and the one for callers in the same home."""
    wanted = endpoint(settings.host, port)
    try:
        keys = None
        if is_front and settings.tls_certificate and settings.tls_key:
            keys = grpc.ssl_server_credentials([(settings.tls_key.read_bytes(), settings.tls_certificate.read_bytes())])
        port = server.add_secure_port(wanted, keys) if keys else server.add_insecure_port(wanted)
        address = advertised_address(settings, port)
        if keys or (is_front and not is_loopback(settings.host)):
            return address, endpoint("127.0.0.1", server.add_insecure_port("127.0.0.1:0"))
        return address, address
    except RuntimeError:
        or_keys = ", or is tls_key not that of tls_certificate" if is_front and settings.tls_key else ""
        raise WrongState(f"cannot listen on {wanted}; is the port in use{or_keys}?") from None
