"""Wraps every route with authentication, a size limit, errors, streaming and cancellation on disconnect."""

import asyncio
import contextlib
import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from greenroom.core.aio.tasks import cancel_and_wait
from greenroom.core.errors import BadInput, Fault, GreenroomError
from greenroom.core.units import MIB
from greenroom.rpc.credentials import Credentials, Recheck, while_valid
from greenroom.rpc.policy import MAX_MESSAGE_BYTES
from greenroom.rpc.status import MAX_FAULTS, to_error

log = logging.getLogger(__name__)
Json = dict[str, Any]
Events = AsyncGenerator[Json, None]
Handler = Callable[[Request, bytes], Awaitable[Json | Events]]
"""Takes the request and its body."""
Authenticate = Callable[[Credentials], Awaitable[Recheck | None]]
"""Raises if the caller is not allowed. Returns a Recheck if its access can be revoked during the call."""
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
EVENT_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class RouteHandler:
    def __init__(
        self, handler: Handler, describe: Callable[[GreenroomError], Json], authenticate: Authenticate | None
    ) -> None:
        self._handler, self._describe, self._authenticate = handler, describe, authenticate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body, request = bytearray(), Request(scope, receive)
        try:
            credentials = Credentials.of(request.headers, request.client.host if request.client else "")
            recheck = await self._authenticate(credentials) if self._authenticate else None
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_MESSAGE_BYTES:
                    error = BadInput(f"the request is over the limit of {MAX_MESSAGE_BYTES // MIB} MiB")
                    return await JSONResponse(self._describe(error), 413)(scope, receive, send)
        except ClientDisconnect:
            return None
        except GreenroomError as refusal:
            return await self._error_response(refusal)(scope, receive, send)
        # With the body read, the only message that can still arrive is a disconnect.
        responding = asyncio.create_task(self._respond(scope, bytes(body), receive, send, recheck))
        tasks = responding, asyncio.ensure_future(receive())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_and_wait(*tasks)

    async def _respond(self, scope: Scope, body: bytes, receive: Receive, send: Send, recheck: Recheck | None) -> None:
        try:
            result = await self._handler(Request(scope), body)
            if isinstance(result, dict):
                return await JSONResponse(result)(scope, receive, send)
            async with contextlib.aclosing(result):
                events = while_valid(result, recheck)
                first = await anext(events, None)  # before the headers, so that an error gets its status code
                await StreamingResponse(self._encode(first, events), headers=EVENT_HEADERS).stream_response(send)
        except Exception as cause:
            await self._error_response(_logged_error(cause))(scope, receive, send)

    def _error_response(self, error: GreenroomError) -> JSONResponse:
        code = STATUS_CODES.get(error.status, 500)
        return JSONResponse(self._describe(error), code, ERROR_HEADERS.get(code))

    async def _encode(self, first: Json | None, rest: AsyncIterator[Json]) -> AsyncIterator[str]:
        try:
            if first is not None:
                yield f"data: {json.dumps(first)}\n\n"
            async for event in rest:
                yield f"data: {json.dumps(event)}\n\n"
            yield "data: [DONE]\n\n"
        except Exception as cause:  # with no [DONE], so that no client takes the stream for a success
            yield f"data: {json.dumps(self._describe(_logged_error(cause)))}\n\n"


def _logged_error(cause: Exception) -> GreenroomError:
    if (error := to_error(cause)).status == GreenroomError.status:
        log.error("a request failed", exc_info=cause)
    return error


def parse(kind: type[Body], body: bytes) -> Body:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        problems = error.errors()[:MAX_FAULTS]
        raise BadInput.of(*(Fault(".".join(map(str, e["loc"])) or "body", e["msg"]) for e in problems)) from None
