"""Every route. OpenAI and KServe both claim /v1/models, so its answers carry the keys of both."""

from functools import partial

from starlette.requests import Request
from starlette.routing import Route

from greenroom.core import VERSION
from greenroom.protocols import kserve, openai
from greenroom.protocols.backend import Backend
from greenroom.protocols.handler import Enter, Handler, Json, RouteHandler
from greenroom.protocols.openai_requests import Chat, Completion


def routes(models: Backend, enter: Enter) -> list[Route]:
    async def health(request: Request, body: bytes) -> Json:
        return {"status": "serving", "version": VERSION}

    async def listing(request: Request, body: bytes) -> Json:
        found = await models.listing()
        return {"object": "list", "data": [_model(*item) for item in found.items()], "models": list(found)}

    async def model(request: Request, body: bytes) -> Json:
        await models.settings(name := request.path_params["name"])
        return _model(name, (await models.listing()).get(name, 0)) | {"name": name, "ready": True}

    openai_routes: list[tuple[str, str, Handler]] = [
        ("POST", "/v1/chat/completions", partial(openai.answer, models, Chat)),
        ("POST", "/v1/completions", partial(openai.answer, models, Completion)),
        ("GET", "/v1/models", listing),
        ("GET", "/v1/models/{name:path}", model),
    ]
    return [
        Route("/health", RouteHandler(health, kserve.describe, None), methods=["GET"]),
        Route(
            "/v1/models/{name:path}:predict",
            RouteHandler(partial(kserve.predict, models), kserve.describe, enter),
            methods=["POST"],
        ),
        *(
            Route(prefix + path, RouteHandler(handler, openai.describe, enter), methods=[method])
            for prefix in ("", "/openai")  # where KServe has them
            for method, path, handler in openai_routes
        ),
    ]


def _model(name: str, created: int) -> Json:
    return {"id": name, "object": "model", "created": created, "owned_by": "greenroom"}
