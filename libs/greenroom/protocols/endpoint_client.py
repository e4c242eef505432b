"""Calling an outside endpoint, which is trusted neither to answer soon, nor briefly, nor well."""

import asyncio
import contextlib
import email.utils
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any, NamedTuple

import httpx2

from greenroom.core import endpoints
from greenroom.core.aio import retries
from greenroom.core.errors import ContextTooLong, Exhausted, GreenroomError, TimedOut, Unavailable, WrongState
from greenroom.core.settings import MIB, Settings
from greenroom.protocols.stream_parser import QUOTED_CHARACTERS, Chunk, chunks_of

MAX_ANSWER_BYTES = 16 * MIB
CONNECT_SECONDS = 10
CONTEXT_ERROR = re.compile(r"context.length|context (size|window)|prompt is too long", re.IGNORECASE)

OnWait = Callable[[float], object]
"""Takes the seconds that a call is about to wait before it tries again."""


class Server(NamedTuple):
    title: str  # for errors
    url: str
    headers: dict[str, str]
    key_advice: str


class Caller:
    """Follows no redirect, waits out rate limits within a bound, and gives up on a server that has gone silent."""

    def __init__(self, settings: Settings) -> None:
        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
        self._settings, self._client = settings, httpx2.AsyncClient(timeout=timeout, limits=httpx2.Limits())
        self._patience = min(settings.endpoint_timeout_seconds, settings.stress_max_seconds)

    async def models(self, name: str) -> list[str]:
        """Nothing if it does not list them."""
        with contextlib.suppress(_NoSuchRoute, ValueError, LookupError, TypeError):
            return [str(model["id"]) for model in (await self.json(self._allowed(name), "GET", "models"))["data"]]
        return []

    async def json(self, server: Server, method: str, route: str, body: Any = None) -> Any:
        """ValueError if the answer is not JSON."""
        async with self._answer(server, method, route, body, lambda _: None) as response, self._within(server):
            await response.aread()
        return response.json()

    async def chunks(self, name: str, route: str, body: dict[str, Any], on_wait: OnWait) -> AsyncGenerator[Chunk, None]:
        """Only words count as a sign of life: a server that hangs may still send comments, or empty chunks."""
        async with (
            self._answer(server := self._allowed(name), "POST", route, body, on_wait) as response,
            contextlib.aclosing(chunks_of(response, name)) as chunks,
        ):
            start = heard = time.monotonic()
            while True:
                async with self._within(server, since=heard):
                    chunk = await anext(chunks, None)
                if chunk is None:
                    return
                if time.monotonic() - start > (limit := self._settings.stress_max_seconds):
                    raise TimedOut(
                        f"{server.title} was still answering after {limit:g} s (GREENROOM_STRESS_MAX_SECONDS)"
                    )
                yield chunk
                if any((own.text + own.reasoning + own.refusal).strip() or own.finish_reason for own in chunk.choices):
                    heard = time.monotonic()

    async def aclose(self) -> None:
        await self._client.aclose()

    def _allowed(self, name: str) -> Server:
        """The operator's list is asked at each call."""
        outside = endpoints.allowed(name, self._settings)
        advice = "the operator sets its key in GREENROOM_ENDPOINT_KEYS"
        return Server(outside.url, outside.url, endpoints.headers(outside, self._settings), advice)

    @contextlib.asynccontextmanager
    async def _answer(
        self, server: Server, method: str, route: str, body: Any, on_wait: OnWait
    ) -> AsyncIterator[httpx2.Response]:
        headers, url = server.headers | {"accept-encoding": "identity"}, f"{server.url.rstrip('/')}/{route}"
        deadline = time.monotonic() + self._settings.rate_limit_seconds
        error: GreenroomError
        tries = {True: 0, False: 0}  # by whether they met a rate limit, which uses up no attempt
        while True:
            async with contextlib.AsyncExitStack() as stack:
                try:
                    async with self._within(server):
                        sending = self._client.stream(method, url, json=body, headers=headers)
                        response = _bounded(raw := await stack.enter_async_context(sending), server)
                        if not response.is_success:
                            await response.aread()
                except Unavailable as unreachable:
                    error, asked = unreachable, None
                else:
                    if response.is_success:
                        yield response
                        return
                    error, asked = _refusal(server, response.status_code, response.text), _retry_after(raw.headers)
            on_wait(seconds := self._pause(error, asked, tries, deadline))
            await asyncio.sleep(seconds)

    def _pause(self, error: GreenroomError, asked: float | None, tries: dict[bool, int], deadline: float) -> float:
        """How long to wait before the next try. Raises the error if there is to be none."""
        is_limit = isinstance(error, Exhausted) or (isinstance(error, Unavailable) and asked is not None)
        tries[is_limit] = failures = tries[is_limit] + 1
        if not is_limit and not (isinstance(error, Unavailable) and failures < self._settings.max_attempts):
            raise error
        seconds = retries.pause(self._settings, failures) if asked is None else asked
        seconds = max(seconds, self._settings.backoff_seconds)
        if is_limit and time.monotonic() + seconds > deadline:
            bound = f"{self._settings.rate_limit_seconds:g} s (GREENROOM_RATE_LIMIT_SECONDS)"
            raise Exhausted(f"{error}; a further {seconds:.0f} s would take the wait past {bound}")
        return seconds

    @contextlib.asynccontextmanager
    async def _within(self, server: Server, since: float | None = None) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._patience - (time.monotonic() - since if since else 0)):
                yield
        except TimeoutError:
            silence = f"{self._patience:g} s (GREENROOM_ENDPOINT_TIMEOUT_SECONDS)"
            raise TimedOut(f"{server.title} has said nothing for {silence}") from None
        except httpx2.TransportError as error:
            raise Unavailable(f"{server.title} cannot be reached: {error!r}") from None


def _bounded(raw: httpx2.Response, server: Server) -> httpx2.Response:
    """The same answer with a limit on its size, and without its content-encoding, so that nothing is unpacked."""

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


def _refusal(server: Server, status: int, text: str) -> GreenroomError:
    if status in (401, 403):
        return WrongState(f"{server.title} answered {status}; {server.key_advice}")
    if 300 <= status < 400:
        return WrongState(f"{server.title} redirects, which is not followed; name the address that it leads to")
    kind: type[GreenroomError] = Unavailable if status >= 500 or status == 408 else WrongState
    if status == 429 and "insufficient_quota" not in text:  # OpenAI's word for no credit, which waiting does not mend
        kind = Exhausted
    elif status == 404:
        kind = _NoSuchRoute
    elif status == 400 and CONTEXT_ERROR.search(text):
        kind = ContextTooLong
    return kind(f"{server.title} answered {status}: {text.strip()[:QUOTED_CHARACTERS]}")


def _retry_after(headers: httpx2.Headers) -> float | None:
    """Seconds or a date, as HTTP has it."""
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", text := headers.get("retry-after", "").strip()):
            return float(text)
        return max(0.0, email.utils.parsedate_to_datetime(text).timestamp() - time.time())
    return None
