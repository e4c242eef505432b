"""The inference routes. OpenAI and KServe both define /v1/models, so its responses have the keys of both."""

from functools import partial

from starlette.requests import Request
from starlette.routing import Route

from greenroom.core import VERSION
from greenroom.protocols import kserve, openai
from greenroom.protocols.backend import Backend
from greenroom.protocols.handler import Authenticate, Handler, Json, RouteHandler
from greenroom.protocols.openai_requests import Chat, Completion


def routes(backend: Backend, authenticate: Authenticate) -> list[Route]:
    async def health(request: Request, body: bytes) -> Json:
        return {"status": "serving", "version": VERSION}

    async def listing(request: Request, body: bytes) -> Json:
        found = await backend.listing()
        return {"object": "list", "data": [_model(*item) for item in found.items()], "models": list(found)}

    async def model(request: Request, body: bytes) -> Json:
        await backend.settings(name := request.path_params["name"])
        return _model(name, (await backend.listing()).get(name, 0)) | {"name": name, "ready": True}

    openai_routes: list[tuple[str, str, Handler]] = [
        ("POST", "/v1/chat/completions", partial(openai.complete, backend, Chat)),
        ("POST", "/v1/completions", partial(openai.complete, backend, Completion)),
        ("GET", "/v1/models", listing),
        ("GET", "/v1/models/{name:path}", model),
    ]
    predict = RouteHandler(partial(kserve.predict, backend), kserve.describe, authenticate)
    return [
        Route("/health", RouteHandler(health, kserve.describe, None), methods=["GET"]),
        Route("/v1/models/{name:path}:predict", predict, methods=["POST"]),
        *(
            Route(prefix + path, RouteHandler(handler, openai.describe, authenticate), methods=[method])
            for prefix in ("", "/openai")  # KServe serves them under /openai
            for method, path, handler in openai_routes
        ),
    ]


def _model(name: str, created: int) -> Json:
    return {"id": name, "object": "model", "created": created, "owned_by": "greenroom"}
