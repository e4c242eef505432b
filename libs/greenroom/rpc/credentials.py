"""Bearer tokens in requests: sending them, reading them, and the interface that checks them."""

import asyncio
import contextlib
import hmac
import ipaddress
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar
from urllib.parse import unquote

import grpc
from google.protobuf.descriptor import MethodDescriptor

from greenroom.core.aio.tasks import interrupted_by
from greenroom.core.errors import BadInput, Unauthenticated

KEY, HOME_KEY, HUB_TOKEN_KEY = "authorization", "greenroom-home-key", "hub-token"
PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")
RECHECK_SECONDS = 1

T = TypeVar("T")
Metadata = tuple[tuple[str, str], ...]
Recheck = Callable[[], Awaitable[object]]
"""Raises once the caller's token has been revoked or has expired."""


class Credentials(NamedTuple):
    """What a request says about its caller."""

    token: str
    home_key: str  # proves that the caller can read the mesh's home
    is_direct: bool  # it came from this machine, with no sign of a proxy

    @classmethod
    def of(cls, headers: Mapping[str, str], peer_host: str) -> "Credentials":
        hosts = peer_host, host_header_name(headers.get("host", "localhost"))
        is_direct = all(map(is_loopback, hosts)) and not any(name in headers for name in PROXY_HEADERS)
        return cls(bearer_token(headers.get(KEY, "")), headers.get(HOME_KEY, ""), is_direct)


class Authorizer(Protocol):
    """Decides who may call what. The gateway has one for users, and other services use ServiceAuthorizer."""

    async def authenticate(self, credentials: Credentials, method: MethodDescriptor | None) -> Recheck | None:
        """Authenticates a call, and raises unless the caller may use the method. The method is None for reflection.

        Returns a Recheck if the token can expire or be revoked while the call lasts.
        """

    async def authorize(self, method: MethodDescriptor, request: Any) -> None:
        """Raises unless the authenticated caller may make this particular request."""


class ServiceAuthorizer:
    """Requires the service token, if the mesh has one. Every service behind the gateway uses it."""

    def __init__(self, token: str) -> None:
        self._token = token

    async def authenticate(self, credentials: Credentials, method: MethodDescriptor | None = None) -> None:
        if self._token and not matches(credentials.token, self._token):
            raise Unauthenticated("this service asks for the mesh's service token; check GREENROOM_SERVICE_TOKEN")

    async def authorize(self, method: MethodDescriptor, request: Any) -> None:
        """Services trust one another."""


def while_valid(items: AsyncIterator[T], recheck: Recheck | None) -> AsyncIterator[T]:
    """Passes a stream on until its caller's token expires or is revoked. An idle stream is ended too."""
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
    """Compares secrets in constant time."""
    return hmac.compare_digest(given.encode(), expected.encode())


def bearer_token(header: str) -> str:
    scheme, _, token = header.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def bearer_metadata(token: str) -> Metadata:
    """The gRPC metadata that sends a bearer token."""
    return ((KEY, f"Bearer {token}"),) if token else ()


def hub_token(context: Any) -> str:
    """The Hugging Face token in a call's metadata, or an empty string."""
    token = str(dict(iter(context.invocation_metadata())).get(HUB_TOKEN_KEY, ""))
    if not re.fullmatch(r"[!-~]*", token):  # an HTTP library would refuse it, and quote it
        raise BadInput("the Hugging Face token has spaces in it")
    return token


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def split_address(address: str) -> tuple[str, int]:
    """Splits `host:port`. It may start with the `ipv4:` or `ipv6:` of a gRPC peer's address."""
    return host_of(address), int(address.rpartition(":")[2])


def host_of(address: str) -> str:
    return unquote(address).removeprefix("ipv4:").removeprefix("ipv6:").rpartition(":")[0].strip("[]")


def host_header_name(host: str) -> str:
    """A Host header without its port."""
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def with_metadata(channel: grpc.Channel, metadata: Metadata) -> grpc.Channel:
    """A channel that adds `metadata` to every call."""
    return grpc.intercept_channel(channel, _AddMetadata(metadata)) if metadata else channel


class _AddMetadata(
    grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor, grpc.StreamUnaryClientInterceptor
):
    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata

    def _intercept(self, continuation: Any, details: Any, request: Any) -> Any:
        return continuation(details._replace(metadata=(*(details.metadata or ()), *self._metadata)), request)

    intercept_unary_unary = intercept_unary_stream = intercept_stream_unary = _intercept  # type: ignore[assignment]
