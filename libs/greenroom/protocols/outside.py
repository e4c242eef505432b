"""Calling an outside endpoint, which is trusted neither to answer soon, nor briefly, nor well."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import httpx2

from greenroom.core import endpoints
from greenroom.core.errors import Exhausted, GreenroomError, Unavailable, WrongState
from greenroom.core.settings import MIB, Settings
from greenroom.protocols.chunks import QUOTED_CHARACTERS, Chunk, chunks_of

MAX_ANSWER_BYTES = 16 * MIB
CONNECT_SECONDS = 10


class Caller:
    """Follows no redirect, and asks the operator's list at each call."""

    def __init__(self, settings: Settings) -> None:
        timeout = httpx2.Timeout(settings.stress_max_seconds, connect=CONNECT_SECONDS)
        self._settings, self._client = settings, httpx2.AsyncClient(timeout=timeout, limits=httpx2.Limits())

    async def models(self, name: str) -> list[str]:
        """Nothing if it does not list them."""
        with contextlib.suppress(_NoSuchRoute, ValueError, LookupError, TypeError):
            async with self._answer(name, "GET", "models") as response:
                await response.aread()
                return [str(model["id"]) for model in response.json()["data"]]
        return []

    async def chunks(self, name: str, route: str, body: dict[str, Any]) -> AsyncGenerator[Chunk, None]:
        async with self._answer(name, "POST", route, body) as response:
            async for chunk in chunks_of(response, name):
                yield chunk

    async def aclose(self) -> None:
        await self._client.aclose()

    @contextlib.asynccontextmanager
    async def _answer(self, name: str, method: str, route: str, body: Any = None) -> AsyncIterator[httpx2.Response]:
        outside = endpoints.allowed(name, self._settings)
        headers = endpoints.headers(outside, self._settings) | {"accept-encoding": "identity"}
        try:
            async with self._client.stream(method, f"{outside.url}/{route}", json=body, headers=headers) as raw:
                # Without its content-encoding, so that nothing is unpacked beyond the limit.
                kind = {"content-type": raw.headers.get("content-type", "")}
                content = _limited(raw.aiter_raw(), outside)
                response = httpx2.Response(raw.status_code, headers=kind, content=content, request=raw.request)
                if not response.is_success:
                    await response.aread()
                    raise _refusal(outside, response.status_code, response.text)
                yield response
        except httpx2.TransportError as error:
            raise Unavailable(f"{outside.url} cannot be reached: {error!r}") from None


async def _limited(pieces: AsyncIterator[bytes], outside: endpoints.Outside) -> AsyncIterator[bytes]:
    size = 0
    async for piece in pieces:
        size += len(piece)
        if size > MAX_ANSWER_BYTES:
            raise WrongState(f"{outside.url} answers with more than {MAX_ANSWER_BYTES // MIB} MiB")
        yield piece


class _NoSuchRoute(WrongState):
    pass


def _refusal(outside: endpoints.Outside, status: int, text: str) -> GreenroomError:
    if status in (401, 403):
        return WrongState(f"{outside.url} answered {status}; the operator sets its key in GREENROOM_ENDPOINT_KEYS")
    if 300 <= status < 400:
        return WrongState(f"{outside.url} redirects, which is not followed; name the address that it leads to")
    kind = {404: _NoSuchRoute, 429: Exhausted}.get(status, Unavailable if status > 500 else WrongState)
    return kind(f"{outside.url} answered {status}: {text.strip()[:QUOTED_CHARACTERS]}")
