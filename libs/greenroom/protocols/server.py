"""Runs the HTTP server."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator, Sequence

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Match

from greenroom.core.errors import BadInput, NotFound, WrongState
from greenroom.core.settings import Settings
from greenroom.protocols.origin_check import OriginCheck
from greenroom.protocols.transcoding import describe
from greenroom.rpc.listening import advertised_address, check_exposure, endpoint


async def _no_route(request: Request, _: Exception) -> JSONResponse:
    """Replaces Starlette's 404 and 405, which are not JSON and list the methods of only one route of a path."""
    same_path = [route for route in request.app.routes if route.matches(request.scope)[0] != Match.NONE]
    if allowed := ", ".join(sorted({method for route in same_path for method in route.methods})):
        return JSONResponse(describe(BadInput(f"this path takes {allowed}")), 405, {"allow": allowed})
    return JSONResponse(describe(NotFound("there is no such route; /openapi.json lists them")), 404)


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the process decides when to stop


@contextlib.asynccontextmanager
async def serving_http(routes: Sequence[BaseRoute], settings: Settings, has_tokens: bool) -> AsyncIterator[str]:
    """Serves for as long as the block lasts, and yields the URL."""
    check_exposure(settings, has_tokens, "admin_token", is_front=True)
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.http_port), family=family)
    except OSError:
        address = endpoint(settings.host, settings.http_port)
        raise WrongState(f"cannot listen on {address}; is the port in use?") from None

    app = Starlette(routes=routes, exception_handlers=dict.fromkeys((404, 405), _no_route))
    app.add_middleware(OriginCheck, settings, has_tokens)
    app.router.redirect_slashes = False
    config = uvicorn.Config(
        app,
        log_config=None,
        lifespan="off",
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=2,
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
    )
    with listener:
        config.load()
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a body waits for its headers' ACK
        server = _Server(config)
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"{'https' if config.is_ssl else 'http'}://{advertised_address(settings, listener.getsockname()[1])}"
        finally:
            server.should_exit = True
            await task
