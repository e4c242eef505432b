"""An HTTP client for outside OpenAI-compatible endpoints, with retries and limits on time and size."""

import asyncio
import contextlib
import email.utils
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any, NamedTuple

import httpx2

from greenroom.core import endpoints
from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import ContextTooLong, Exhausted, GreenroomError, TimedOut, Unavailable, WrongState
from greenroom.core.settings import Settings
from greenroom.core.units import MIB
from greenroom.protocols.stream_parser import QUOTED_CHARACTERS, Chunk, chunks_of

MAX_ANSWER_BYTES = 16 * MIB
CONNECT_SECONDS = 10
CONTEXT_ERROR = re.compile(r"context.length|context (size|window)|prompt is too long", re.IGNORECASE)

OnWait = Callable[[float], object]
"""Takes the seconds that a call is about to wait before it tries again."""


class Server(NamedTuple):
    title: str  # its name in error messages
    url: str
    headers: dict[str, str]
    key_advice: str  # how to set its API key


class EndpointClient:
    """Follows no redirects, waits out rate limits for a bounded time, and times out if a server stalls."""

    def __init__(self, settings: Settings) -> None:
        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
        self._settings, self._client = settings, httpx2.AsyncClient(timeout=timeout, limits=httpx2.Limits())
        self._timeout = min(settings.endpoint_timeout_seconds, settings.stress_max_seconds)

    async def models(self, name: str) -> list[str]:
        """The ids of an endpoint's models. Empty if it does not list them."""
        with contextlib.suppress(_NoSuchRoute, ValueError, LookupError, TypeError):
            return [str(model["id"]) for model in (await self.json(self._resolve(name), "GET", "models"))["data"]]
        return []

    async def json(self, server: Server, method: str, route: str, body: Any = None) -> Any:
        """Sends one request. Raises ValueError if the answer is not JSON."""
        async with self._request(server, method, route, body, lambda _: None) as response, self._timed(server):
            await response.aread()
        return response.json()

    async def chunks(self, name: str, route: str, body: dict[str, Any], on_wait: OnWait) -> AsyncGenerator[Chunk, None]:
        """Streams a completion. Only text resets the timeout: a hung server may still send keep-alives."""
        async with (
            self._request(server := self._resolve(name), "POST", route, body, on_wait) as response,
            contextlib.aclosing(chunks_of(response, name)) as chunks,
        ):
            start = last_text = time.monotonic()
            while True:
                async with self._timed(server, since=last_text):
                    chunk = await anext(chunks, None)
                if chunk is None:
                    return
                if time.monotonic() - start > (limit := self._settings.stress_max_seconds):
                    bound = f"{limit:g} s (GREENROOM_STRESS_MAX_SECONDS)"
                    raise TimedOut(f"{server.title} was still answering after {bound}")
                yield chunk
                if any((c.text + c.reasoning + c.refusal).strip() or c.finish_reason for c in chunk.choices):
                    last_text = time.monotonic()

    async def aclose(self) -> None:
        await self._client.aclose()

    def _resolve(self, name: str) -> Server:
        """Checks the operator's list of allowed endpoints, on every call."""
        allowed = endpoints.allowed(name, self._settings)
        advice = "the operator sets its key in GREENROOM_ENDPOINT_KEYS"
        return Server(allowed.url, allowed.url, endpoints.headers(allowed, self._settings), advice)

    @contextlib.asynccontextmanager
    async def _request(
        self, server: Server, method: str, route: str, body: Any, on_wait: OnWait
    ) -> AsyncIterator[httpx2.Response]:
        headers, url = server.headers | {"accept-encoding": "identity"}, f"{server.url.rstrip('/')}/{route}"
        deadline = time.monotonic() + self._settings.rate_limit_seconds
        error: GreenroomError
        tries = {True: 0, False: 0}  # failures, by whether they were rate limits, which use up no attempts
        while True:
            async with contextlib.AsyncExitStack() as stack:
                try:
                    async with self._timed(server):
                        sending = self._client.stream(method, url, json=body, headers=headers)
                        response = _size_limited(raw := await stack.enter_async_context(sending), server)
                        if not response.is_success:
                            await response.aread()
                except Unavailable as unreachable:
                    error, retry_after = unreachable, None
                else:
                    if response.is_success:
                        yield response
                        return
                    error = _http_error(server, response.status_code, response.text)
                    retry_after = _retry_after(raw.headers)
            on_wait(seconds := self._retry_delay(error, retry_after, tries, deadline))
            await asyncio.sleep(seconds)

    def _retry_delay(
        self, error: GreenroomError, retry_after: float | None, tries: dict[bool, int], deadline: float
    ) -> float:
        """The seconds to wait before the next attempt. Raises the error if it is not to be retried."""
        is_limit = isinstance(error, Exhausted) or (isinstance(error, Unavailable) and retry_after is not None)
        tries[is_limit] = failures = tries[is_limit] + 1
        policy = RetryPolicy.for_restarts(self._settings)
        if not is_limit and not policy.allows(error, failures):
            raise error
        seconds = max(policy.delay(failures) if retry_after is None else retry_after, policy.first_delay)
        if is_limit and time.monotonic() + seconds > deadline:
            bound = f"{self._settings.rate_limit_seconds:g} s (GREENROOM_RATE_LIMIT_SECONDS)"
            raise Exhausted(f"{error}; a further {seconds:.0f} s would take the wait past {bound}")
        return seconds

    @contextlib.asynccontextmanager
    async def _timed(self, server: Server, since: float | None = None) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._timeout - (time.monotonic() - since if since else 0)):
                yield
        except TimeoutError:
            silence = f"{self._timeout:g} s (GREENROOM_ENDPOINT_TIMEOUT_SECONDS)"
            raise TimedOut(f"{server.title} has said nothing for {silence}") from None
        except httpx2.TransportError as error:
            raise Unavailable(f"{server.title} cannot be reached: {error!r}") from None


def _size_limited(raw: httpx2.Response, server: Server) -> httpx2.Response:
    """Limits a response's size, and drops its content-encoding so that it cannot be a decompression bomb."""

    async def pieces() -> AsyncIterator[bytes]:
        size = 0
        async for piece in raw.aiter_raw():
            if (size := size + len(piece)) > MAX_ANSWER_BYTES:
                raise WrongState(f"{server.title} answers with more than {MAX_ANSWER_BYTES // MIB} MiB")
            yield piece

    kind = {"content-type": raw.headers.get("content-type", "")}
    return httpx2.Response(raw.status_code, headers=kind, content=pieces(), request=raw.request)


class _NoSuchRoute(WrongState):
    pass


def _http_error(server: Server, status: int, text: str) -> GreenroomError:
    if status in (401, 403):
        return WrongState(f"{server.title} answered {status}; {server.key_advice}")
    if 300 <= status < 400:
        return WrongState(f"{server.title} redirects, which is not followed; name the address that it leads to")
    kind: type[GreenroomError] = Unavailable if status >= 500 or status == 408 else WrongState
    if status == 429 and "insufficient_quota" not in text:  # OpenAI's code for no credit, where waiting is no use
        kind = Exhausted
    elif status == 404:
        kind = _NoSuchRoute
    elif status == 400 and CONTEXT_ERROR.search(text):
        kind = ContextTooLong
    return kind(f"{server.title} answered {status}: {text.strip()[:QUOTED_CHARACTERS]}")


def _retry_after(headers: httpx2.Headers) -> float | None:
    """The Retry-After header in seconds. It may hold a number or a date."""
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", text := headers.get("retry-after", "").strip()):
            return float(text)
        return max(0.0, email.utils.parsedate_to_datetime(text).timestamp() - time.time())
    return None
