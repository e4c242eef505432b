"""Running a service: health, reflection, tracing, the guard, and a graceful end."""

import asyncio
import contextlib
import ipaddress
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.descriptor import FileDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from opentelemetry.instrumentation.grpc import aio_server_interceptor

from greenroom.core.errors import BadInput, Fault, WrongState
from greenroom.core.settings import Settings
from greenroom.core.telemetry import Telemetry
from greenroom.rpc.guard import OURS, Guard
from greenroom.rpc.peers import Peers
from greenroom.rpc.policy import LIMITS

GRACE_SECONDS = 2


@dataclass(frozen=True)
class Host:
    """What a service is given to run with."""

    settings: Settings
    telemetry: Telemetry
    peers: Peers
    address: str


@dataclass(frozen=True)
class Service:
    """The whole declaration of a service."""

    name: str
    proto: FileDescriptor
    add_to_server: Callable[[Any, Any], None]
    open: Callable[[Host], contextlib.AbstractAsyncContextManager[Any]]  # yields the servicer

    @property
    def full_name(self) -> str:
        return str(next(iter(self.proto.services_by_name.values())).full_name)


@contextlib.asynccontextmanager
async def serving(
    service: Service, settings: Settings, port: int = 0, telemetry: Telemetry | None = None
) -> AsyncIterator[str]:
    """Serves for as long as the block lasts, and yields the address."""
    check_host(settings)
    async with contextlib.AsyncExitStack() as stack:
        if telemetry is None:
            telemetry = Telemetry(service.name, settings.home)
            stack.push_async_callback(asyncio.to_thread, telemetry.shutdown)
        tracing = aio_server_interceptor(telemetry.tracer_provider, lambda call: call.method.startswith(OURS))
        options = [*LIMITS, ("grpc.so_reuseport", 0)]  # or two meshes could share a port unawares
        server = grpc.aio.server(interceptors=[tracing, Guard(telemetry.meter)], options=options)
        try:
            address = endpoint(settings.host, server.add_insecure_port(endpoint(settings.host, port)))
        except RuntimeError:
            raise WrongState(f"cannot listen on {endpoint(settings.host, port)}; is the port in use?") from None

        peers = Peers(settings)
        stack.push_async_callback(peers.close)
        servicer = await stack.enter_async_context(service.open(Host(settings, telemetry, peers, address)))
        service.add_to_server(servicer, server)
        checks = health.aio.HealthServicer()
        await checks.set(service.full_name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection.enable_server_reflection([service.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server)

        await server.start()
        stack.push_async_callback(server.stop, GRACE_SECONDS)
        stack.push_async_callback(checks.enter_graceful_shutdown)
        yield address


def endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def check_host(settings: Settings) -> None:
    if not (settings.insecure or is_loopback(settings.host)):
        problem = f"{settings.host} is open to other machines, and there are no tokens or TLS yet"
        raise BadInput.of(Fault("setting host", f"{problem}; set GREENROOM_INSECURE=true on a network you trust"))
