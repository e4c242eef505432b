"""The gateway's HTTP routes: its gRPC API as JSON, the OpenAI and KServe APIs, and the web app."""

from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from greenroom.gateway.auth.authorizer import Authorizer
from greenroom.protocols import openapi, transcoding
from greenroom.protocols.backend import Backend
from greenroom.protocols.routes import routes
from greenroom.v1.gateway_pb2 import DESCRIPTOR

SERVICE = DESCRIPTOR.services_by_name["GatewayService"]
WEB = Path(__file__).with_name("web")
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# The web app may load only files from this server, may not parse strings as HTML, and may not be framed.
POLICY = "default-src 'self'; require-trusted-types-for 'script'; frame-ancestors 'none'; base-uri 'none'"
HEADERS = {"content-security-policy": POLICY, "x-content-type-options": "nosniff", "cache-control": "no-cache"}


def all_routes(servicer: Any, authorizer: Authorizer, models: Backend) -> list[Route]:
    files = {path.relative_to(WEB).as_posix(): path for path in WEB.rglob("*") if path.suffix in MEDIA_TYPES}

    async def app_file(request: Request) -> Response:
        if not (path := files.get(request.path_params.get("path", "index.html"))):
            return Response(status_code=404)
        return FileResponse(path, headers=HEADERS, media_type=MEDIA_TYPES[path.suffix])

    async def api_document(_: Request) -> Response:
        return JSONResponse(openapi.document(SERVICE, authorizer.asks_for_tokens))

    return [
        *routes(models, authorizer.authenticate_model_route),
        *transcoding.routes(SERVICE, servicer, authorizer),
        Route("/openapi.json", api_document),
        Route("/", app_file),
        Route("/app/{path:path}", app_file),
    ]
