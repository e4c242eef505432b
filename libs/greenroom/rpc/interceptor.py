"""The server interceptor around every method: authorization, validation, error details and metrics."""

import contextlib
import logging
import time
from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from opentelemetry.metrics import Meter

from greenroom.core.errors import GreenroomError, raise_faults
from greenroom.core.io.validation import violations
from greenroom.core.telemetry.setup import DURATION_BUCKETS
from greenroom.rpc import credentials
from greenroom.rpc.peer_account import Address, require_own_account
from greenroom.rpc.status import to_error, to_status

log = logging.getLogger(__name__)
OURS, HEALTH = "/greenroom.", "/grpc.health."


class ServerInterceptor(grpc.aio.ServerInterceptor):
    def __init__(self, meter: Meter, authorizer: credentials.Authorizer) -> None:
        self.authorizer = authorizer
        self.private_listeners: list[Address] = []  # if there are any, only this process's account is let in
        self._requests = meter.create_counter("greenroom.requests", "{request}", "Calls, by method and status")
        self._duration = meter.create_histogram(
            "greenroom.request.duration",
            "s",
            "How long calls took",
            explicit_bucket_boundaries_advisory=DURATION_BUCKETS,
        )

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler, method = await continuation(handler_call_details), handler_call_details.method
        if handler is None or method.startswith(HEALTH):  # probes have no token
            return handler

        async def admitted(request: Any) -> Any:
            await self.authorizer.authorize(_descriptor_of(method), _valid(request))
            return request

        async def unary_unary(request: Any, context: Any) -> Any:
            async with self._handling(method, context):
                return await handler.unary_unary(await admitted(request), context)

        async def stream_unary(requests: Any, context: Any) -> Any:
            async with self._handling(method, context) as recheck:
                valid = credentials.while_valid(aiter(requests), recheck)
                return await handler.stream_unary((await admitted(request) async for request in valid), context)

        async def unary_stream(request: Any, context: Any) -> AsyncIterator[Any]:
            async with (
                self._handling(method, context) as recheck,
                contextlib.aclosing(handler.unary_stream(await admitted(request), context)) as responses,
            ):
                async for response in credentials.while_valid(responses, recheck):
                    yield response

        async def stream_stream(requests: Any, context: Any) -> AsyncIterator[Any]:  # only reflection is one
            async with self._handling(method, context):
                async for response in handler.stream_stream(requests, context):
                    yield response

        wrappers = (unary_unary, stream_unary, unary_stream, stream_stream)
        return handler._replace(**{w.__name__: w for w in wrappers if getattr(handler, w.__name__)})

    @contextlib.asynccontextmanager
    async def _handling(self, method: str, context: Any) -> AsyncIterator[credentials.Recheck | None]:
        start, status = time.monotonic(), "CANCELLED"
        try:
            peer = credentials.split_address(context.peer())
            if self.private_listeners:
                require_own_account(peer, self.private_listeners)
            caller = credentials.Credentials.of(dict(iter(context.invocation_metadata())), peer[0])
            descriptor = _descriptor_of(method) if method.startswith(OURS) else None
            yield await self.authorizer.authenticate(caller, descriptor)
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


def _descriptor_of(method: str) -> Any:
    return descriptor_pool.Default().FindMethodByName(method.removeprefix("/").replace("/", "."))


def _valid(request: Any) -> Any:
    raise_faults(violations(request))
    return request
