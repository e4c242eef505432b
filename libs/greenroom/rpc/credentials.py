"""Tokens on their way: how a caller shows one, and what a service asks of its callers."""

import contextlib
import hmac
import ipaddress
from typing import Any, Protocol
from urllib.parse import unquote

import grpc
from google.protobuf.descriptor import MethodDescriptor

from greenroom.core.errors import Unauthenticated

KEY = "authorization"
Metadata = tuple[tuple[str, str], ...]


class Gate(Protocol):
    async def enter(self, token: str, method: MethodDescriptor | None, is_local: bool) -> None:
        """Raises unless the token may call the method. None stands for reflection."""

    async def admit(self, method: MethodDescriptor, request: Any) -> None:
        """Raises unless the caller that has entered may ask for this."""


class ServiceGate:
    """Of every service behind the gateway. Without a token it is open."""

    def __init__(self, token: str) -> None:
        self._token = token

    async def enter(self, token: str, method: MethodDescriptor | None = None, is_local: bool = False) -> None:
        if self._token and not matches(token, self._token):
            raise Unauthenticated("this service asks for the mesh's service token; check GREENROOM_SERVICE_TOKEN")

    async def admit(self, method: MethodDescriptor, request: Any) -> None:
        """Services trust one another."""


def matches(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


def bearer(header: str) -> str:
    scheme, _, token = header.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def showing(token: str) -> Metadata:
    return ((KEY, f"Bearer {token}"),) if token else ()


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def host_of(address: str) -> str:
    """Of `host:port`, with or without the scheme that gRPC puts before a peer's."""
    return unquote(address).removeprefix("ipv4:").removeprefix("ipv6:").rpartition(":")[0].strip("[]")


def with_token(channel: grpc.Channel, token: str) -> grpc.Channel:
    return grpc.intercept_channel(channel, _Showing(showing(token))) if token else channel


class _Showing(grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor, grpc.StreamUnaryClientInterceptor):
    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata

    def _intercept(self, continuation: Any, details: Any, request: Any) -> Any:
        return continuation(details._replace(metadata=(*(details.metadata or ()), *self._metadata)), request)

    intercept_unary_unary = intercept_unary_stream = intercept_stream_unary = _intercept  # type: ignore[assignment]
