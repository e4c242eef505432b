"""What happens around every route: the body's limit, errors, server-sent events, and clients that leave."""

import asyncio
import contextlib
import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from greenroom.core.aio.tasks import stop
from greenroom.core.errors import BadInput, Fault, GreenroomError
from greenroom.core.settings import MIB
from greenroom.rpc.credentials import Credentials, Recheck, while_valid
from greenroom.rpc.policy import MAX_MESSAGE_BYTES
from greenroom.rpc.status import MAX_FAULTS, to_error

log = logging.getLogger(__name__)
Json = dict[str, Any]
Events = AsyncGenerator[Json, None]
Handler = Callable[[Request, bytes], Awaitable[Json | Events]]
"""Takes the request and its body."""
Enter = Callable[[Credentials], Awaitable[Recheck | None]]
"""Raises to keep a caller out. Returns a Recheck if its leave can end while the call lasts."""
Body = TypeVar("Body", bound=BaseModel)

STATUS_CODES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ABORTED": 409,
    "ALREADY_EXISTS": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
ERROR_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}
EVENT_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class RouteHandler:
    def __init__(self, handler: Handler, describe: Callable[[GreenroomError], Json], enter: Enter | None) -> None:
        self._handler, self._describe, self._enter = handler, describe, enter

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body, request = bytearray(), Request(scope, receive)
        try:
            shown = Credentials.of(request.headers, request.client.host if request.client else "")
            recheck = await self._enter(shown) if self._enter else None
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_MESSAGE_BYTES:
                    error = BadInput(f"the request is over the limit of {MAX_MESSAGE_BYTES // MIB} MiB")
                    return await JSONResponse(self._describe(error), 413)(scope, receive, send)
        except ClientDisconnect:
            return None
        except GreenroomError as refusal:
            return await self._refusal(refusal)(scope, receive, send)
        # With the body read, all that can still arrive is word that the client has gone.
        responding = asyncio.create_task(self._respond(scope, bytes(body), receive, send, recheck))
        tasks = responding, asyncio.ensure_future(receive())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await stop(*tasks)

    async def _respond(self, scope: Scope, body: bytes, receive: Receive, send: Send, recheck: Recheck | None) -> None:
        try:
            result = await self._handler(Request(scope), body)
            if isinstance(result, dict):
                return await JSONResponse(result)(scope, receive, send)
            async with contextlib.aclosing(result):
                events = while_valid(result, recheck)
                first = await anext(events, None)  # before the headers, so that a refusal has its own status
                await self._send_events(first, events, send)
        except Exception as cause:
            await self._refusal(_explained(cause))(scope, receive, send)

    def _refusal(self, error: GreenroomError) -> JSONResponse:
        code = STATUS_CODES.get(error.status, 500)
        return JSONResponse(self._describe(error), code, ERROR_HEADERS.get(code))

    async def _send_events(self, first: Json | None, rest: AsyncIterator[Json], send: Send) -> None:
        async def write(data: str, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": f"data: {data}\n\n".encode(), "more_body": more})

        await send({"type": "http.response.start", "status": 200, "headers": EVENT_HEADERS})
        try:
            if first is not None:
                await write(json.dumps(first))
            async for event in rest:
                await write(json.dumps(event))
            await write("[DONE]", more=False)
        except Exception as cause:  # with no [DONE], so that no client takes the stream for a success
            await write(json.dumps(self._describe(_explained(cause))), more=False)


def _explained(cause: Exception) -> GreenroomError:
    if (error := to_error(cause)).status == GreenroomError.status:
        log.error("a request failed", exc_info=cause)
    return error


def parse(kind: type[Body], body: bytes) -> Body:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        problems = error.errors()[:MAX_FAULTS]
        raise BadInput.of(*(Fault(".".join(map(str, e["loc"])) or "body", e["msg"]) for e in problems)) from None
