"""Serves a gRPC service as HTTP and JSON. Its methods are called in this process, with the same authorization."""

import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import ServiceDescriptor
from starlette.convertors import StringConvertor, register_url_convertor
from starlette.requests import Request
from starlette.routing import Route

from greenroom.core.errors import GreenroomError, raise_faults
from greenroom.core.io.proto_json import to_document
from greenroom.core.io.validation import violations
from greenroom.protocols.bindings import Binding, bindings
from greenroom.protocols.handler import Events, Json, RouteHandler
from greenroom.protocols.json_requests import from_body, from_query
from greenroom.rpc.credentials import Authorizer
from greenroom.rpc.status import MAX_FAULTS


class _Id(StringConvertor):
    regex = "[^/:]+"  # a colon starts a method's name


register_url_convertor("id", _Id())


class _Context:
    """The part of gRPC's ServicerContext that the methods use."""

    def __init__(self, request: Request) -> None:
        self.invocation_metadata = request.headers.items


def routes(service: ServiceDescriptor, servicer: Any, authorizer: Authorizer) -> list[Route]:
    def route(binding: Binding) -> Route:
        authenticate = functools.partial(authorizer.authenticate, method=binding.method)
        endpoint = RouteHandler(functools.partial(_call, binding, servicer, authorizer), describe, authenticate)
        path = binding.path.replace("{id}", "{id:id}")
        return Route(path, endpoint, methods=[binding.verb], name=binding.method.name)

    return [*map(route, bindings(service))]


def describe(error: GreenroomError) -> Json:
    faults = [fault._asdict() for fault in error.faults[:MAX_FAULTS]]
    code = grpc.StatusCode[error.status].value[0]
    return {"error": {"code": code, "status": error.status, "message": str(error), "faults": faults}}


async def _call(
    binding: Binding, servicer: Any, authorizer: Authorizer, request: Request, body: bytes
) -> Json | Events:
    method = binding.method
    message = message_factory.GetMessageClass(method.input_type)()
    if binding.has_body:
        from_body(message, body)
    else:
        from_query(message, request.query_params.multi_items())
    if binding.field:
        setattr(message, binding.field, binding.name.replace("{id}", request.path_params["id"]))
    raise_faults(violations(message))
    await authorizer.authorize(method, message)
    response = getattr(servicer, method.name)(
        _single(message) if method.client_streaming else message, _Context(request)
    )
    return _events(response) if method.server_streaming else to_document(await response)


async def _single(message: Any) -> AsyncIterator[Any]:
    yield message


async def _events(responses: Any) -> Events:
    async with contextlib.aclosing(responses):
        async for response in responses:
            yield to_document(response)
