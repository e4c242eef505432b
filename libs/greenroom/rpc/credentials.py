"""Tokens on their way: how a caller shows one, and what a service asks of its callers."""

import asyncio
import contextlib
import hmac
import ipaddress
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar
from urllib.parse import unquote

import grpc
from google.protobuf.descriptor import MethodDescriptor

from greenroom.core.aio.tasks import interrupted_by
from greenroom.core.errors import Unauthenticated

KEY, HOME_KEY = "authorization", "greenroom-home-key"
PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")
RECHECK_SECONDS = 1

T = TypeVar("T")
Metadata = tuple[tuple[str, str], ...]
Recheck = Callable[[], Awaitable[object]]
"""Raises once the token that a caller came in with has been revoked or has expired."""


class Credentials(NamedTuple):
    """What a request shows of its sender."""

    token: str
    home_key: str  # proves that the sender can read the mesh's home
    is_direct: bool  # it came from this machine, with no sign of a proxy

    @classmethod
    def of(cls, headers: Mapping[str, str], peer_host: str) -> "Credentials":
        hosts = peer_host, name_of(headers.get("host", "localhost"))
        is_direct = all(map(is_loopback, hosts)) and not any(name in headers for name in PROXY_HEADERS)
        return cls(bearer(headers.get(KEY, "")), headers.get(HOME_KEY, ""), is_direct)


class Authorizer(Protocol):
    async def enter(self, credentials: Credentials, method: MethodDescriptor | None) -> Recheck | None:
        """Raises unless the sender may call the method. None stands for reflection.

        Returns a Recheck if that leave can end while the call lasts.
        """

    async def admit(self, method: MethodDescriptor, request: Any) -> None:
        """Raises unless the caller that has entered may ask for this."""


class ServiceAuthorizer:
    """Of every service behind the gateway. It asks for the service token, if there is one."""

    def __init__(self, token: str) -> None:
        self._token = token

    async def enter(self, credentials: Credentials, method: MethodDescriptor | None = None) -> None:
        if self._token and not matches(credentials.token, self._token):
            raise Unauthenticated("this service asks for the mesh's service token; check GREENROOM_SERVICE_TOKEN")

    async def admit(self, method: MethodDescriptor, request: Any) -> None:
        """Services trust one another."""


def while_valid(items: AsyncIterator[T], recheck: Recheck | None) -> AsyncIterator[T]:
    """The items of a stream for as long as its caller's token holds. A stream that is silent ends too."""
    return _rechecked(items, recheck) if recheck else items


async def _rechecked(items: AsyncIterator[T], recheck: Recheck) -> AsyncIterator[T]:
    async def watch() -> NoReturn:
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            await recheck()

    while True:
        async with interrupted_by(watch):
            item = await anext(items, None)
        if item is None:
            return
        await recheck()
        yield item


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


def address_of(address: str) -> tuple[str, int]:
    """The host and the port of `host:port`, with or without the scheme that gRPC puts before a peer's."""
    return host_of(address), int(address.rpartition(":")[2])


def host_of(address: str) -> str:
    return unquote(address).removeprefix("ipv4:").removeprefix("ipv6:").rpartition(":")[0].strip("[]")


def name_of(host: str) -> str:
    """A Host header without its port."""
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def with_metadata(channel: grpc.Channel, metadata: Metadata) -> grpc.Channel:
    return grpc.intercept_channel(channel, _Showing(metadata)) if metadata else channel


class _Showing(grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor, grpc.StreamUnaryClientInterceptor):
    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata

    def _intercept(self, continuation: Any, details: Any, request: Any) -> Any:
        return continuation(details._replace(metadata=(*(details.metadata or ()), *self._metadata)), request)

    intercept_unary_unary = intercept_unary_stream = intercept_stream_unary = _intercept  # type: ignore[assignment]
