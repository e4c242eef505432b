"""Calling an outside endpoint, which is trusted neither to answer soon, nor briefly, nor well."""

import contextlib
import json
from collections.abc import AsyncGenerator
from typing import Any

import httpx2

from greenroom.core import endpoints
from greenroom.core.errors import Exhausted, GreenroomError, Unavailable, WrongState
from greenroom.core.settings import MIB, Settings

MAX_ANSWER_BYTES = 16 * MIB
CONNECT_SECONDS, QUOTED_CHARACTERS = 10, 300


class Caller:
    """Follows no redirect, and asks the operator's list at each call."""

    def __init__(self, settings: Settings) -> None:
        timeout = httpx2.Timeout(settings.stress_max_seconds, connect=CONNECT_SECONDS)
        self._settings, self._client = settings, httpx2.AsyncClient(timeout=timeout, limits=httpx2.Limits())

    async def models(self, name: str) -> list[str]:
        """Nothing if it does not list them."""
        with contextlib.suppress(_NoSuchRoute, ValueError, LookupError, TypeError):
            async with contextlib.aclosing(self._lines(name, "GET", "models")) as lines:
                return [str(model["id"]) for model in json.loads("".join([line async for line in lines]))["data"]]
        return []

    async def events(self, name: str, route: str, body: dict[str, Any]) -> AsyncGenerator[dict[str, Any], None]:
        async with contextlib.aclosing(self._lines(name, "POST", route, body)) as lines:
            async for line in lines:
                if line.startswith("data:") and (data := line.removeprefix("data:").strip()) != "[DONE]":
                    yield json.loads(data)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _lines(self, name: str, method: str, route: str, body: Any = None) -> AsyncGenerator[str, None]:
        outside = endpoints.allowed(name, self._settings)
        headers = endpoints.headers(outside, self._settings) | {"accept-encoding": "identity"}
        try:
            async with self._client.stream(method, f"{outside.url}/{route}", json=body, headers=headers) as response:
                rest, size = b"", 0
                async for chunk in response.aiter_raw():
                    if (size := size + len(chunk)) > MAX_ANSWER_BYTES:
                        raise WrongState(f"{outside.url} answers with more than {MAX_ANSWER_BYTES // MIB} MiB")
                    *lines, rest = (rest + chunk).split(b"\n") if response.is_success else [rest + chunk]
                    for line in lines:
                        yield line.decode(errors="replace")
                if not response.is_success:
                    raise _refusal(outside, response.status_code, rest.decode(errors="replace"))
                yield rest.decode(errors="replace")
        except httpx2.TransportError as error:
            raise Unavailable(f"{outside.url} cannot be reached: {error!r}") from None


class _NoSuchRoute(WrongState):
    pass


def _refusal(outside: endpoints.Outside, status: int, text: str) -> GreenroomError:
    if status in (401, 403):
        return WrongState(f"{outside.url} answered {status}; the operator sets its key in GREENROOM_ENDPOINT_KEYS")
    if 300 <= status < 400:
        return WrongState(f"{outside.url} redirects, which is not followed; name the address that it leads to")
    kind = {404: _NoSuchRoute, 429: Exhausted}.get(status, Unavailable if status > 500 else WrongState)
    return kind(f"{outside.url} answered {status}: {text.strip()[:QUOTED_CHARACTERS]}")
