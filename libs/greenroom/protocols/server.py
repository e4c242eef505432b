"""Running the HTTP server."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from greenroom.core.errors import WrongState
from greenroom.core.settings import Settings
from greenroom.protocols.models import Models
from greenroom.protocols.routes import routes
from greenroom.rpc.server import check_host, endpoint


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
async def serving_http(models: Models, settings: Settings) -> AsyncIterator[str]:
    """Serves for as long as the block lasts, and yields the URL."""
    check_host(settings)
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.http_port), family=family)
    except OSError:
        raise WrongState(
            f"cannot listen on {endpoint(settings.host, settings.http_port)}; is the port in use?"
        ) from None
    app = Starlette(routes=routes(models), middleware=[Middleware(_same_origin)])
    server = _Server(
        uvicorn.Config(app, log_config=None, lifespan="off", access_log=False, timeout_graceful_shutdown=2)
    )
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a body waits for its headers' ACK
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://{endpoint(settings.host, listener.getsockname()[1])}"
        finally:
            server.should_exit = True
            await task
