"""The gateway's HTTP door, which serves a health check."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from greenroom.core import VERSION
from greenroom.core.errors import WrongState
from greenroom.core.settings import Settings
from greenroom.rpc.server import endpoint


async def _health(request: Request) -> JSONResponse:
    return JSONResponse({"status": "serving", "version": VERSION})


def _same_origin(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        is_foreign = "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
        await (JSONResponse({"error": "foreign origin"}, 403) if is_foreign else app)(scope, receive, send)

    return guarded


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the process decides when to stop


@contextlib.asynccontextmanager
async def serving_http(settings: Settings) -> AsyncIterator[str]:
    """Serves for as long as the block lasts, and yields the URL."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.http_port), family=family)
    except OSError:
        raise WrongState(
            f"cannot listen on {endpoint(settings.host, settings.http_port)}; is the port in use?"
        ) from None
    app = Starlette(routes=[Route("/health", _health)], middleware=[Middleware(_same_origin)])
    server = _Server(uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=2))
    with listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://{endpoint(settings.host, listener.getsockname()[1])}"
        finally:
            server.should_exit = True
            await task
