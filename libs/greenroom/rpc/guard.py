"""What happens around every method of ours: validation, error details and metrics."""

import contextlib
import logging
import time
from collections.abc import AsyncIterator
from typing import Any

import grpc
from opentelemetry.metrics import Meter

from greenroom.core.errors import GreenroomError, refuse
from greenroom.core.validation import violations
from greenroom.rpc.status import to_error, to_status

log = logging.getLogger(__name__)
OURS = "/greenroom."


class Guard(grpc.aio.ServerInterceptor):
    def __init__(self, meter: Meter) -> None:
        self._requests = meter.create_counter("greenroom.requests", "{request}", "Calls, by method and status")
        self._duration = meter.create_histogram("greenroom.request.duration", "s", "How long calls took")

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler, method = await continuation(handler_call_details), handler_call_details.method
        if handler is None or not method.startswith(OURS):
            return handler

        async def unary_unary(request: Any, context: Any) -> Any:
            async with self._guarded(method, context):
                return await handler.unary_unary(_valid(request), context)

        async def stream_unary(requests: Any, context: Any) -> Any:
            async with self._guarded(method, context):
                return await handler.stream_unary((_valid(request) async for request in requests), context)

        async def unary_stream(request: Any, context: Any) -> AsyncIterator[Any]:
            async with (
                self._guarded(method, context),
                contextlib.aclosing(handler.unary_stream(_valid(request), context)) as responses,
            ):
                async for response in responses:
                    yield response

        wrappers = (unary_unary, stream_unary, unary_stream)
        return handler._replace(**{w.__name__: w for w in wrappers if getattr(handler, w.__name__)})

    @contextlib.asynccontextmanager
    async def _guarded(self, method: str, context: Any) -> AsyncIterator[None]:
        start, status = time.monotonic(), "CANCELLED"
        try:
            yield
            status = "OK"
        except Exception as cause:
            if not isinstance(cause, GreenroomError | grpc.RpcError):
                log.exception("%s failed", method)
            error = to_error(cause)
            status = error.status
            await context.abort(*to_status(error))
        finally:
            labels = {"method": method.removeprefix("/"), "status": status}
            self._requests.add(1, labels)
            self._duration.record(time.monotonic() - start, labels)


def _valid(request: Any) -> Any:
    refuse(violations(request))
    return request
