"""Keeping other sites' pages from using a browser to reach the mesh."""

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from greenroom.core.settings import Settings, listed
from greenroom.rpc.credentials import is_loopback


class Doorman:
    """A page gives its Origin away. One that has pointed its own name at loopback gives that name as the Host."""

    def __init__(self, app: ASGIApp, settings: Settings, has_tokens: bool) -> None:
        self._app, self._hosts = app, listed(settings.allowed_hosts.lower())
        self._checks_host = bool(self._hosts) or (is_loopback(settings.host) and not has_tokens)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        problem = self._problem(Headers(scope=scope), scope["path"])
        await (JSONResponse({"error": problem}, 403) if problem else self._app)(scope, receive, send)

    def _problem(self, headers: Headers, path: str) -> str | None:
        host = headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if self._checks_host and path != "/health" and not (is_loopback(name) or name in self._hosts):
            return "foreign host; the operator can add it to GREENROOM_ALLOWED_HOSTS"
        if "origin" in headers and headers["origin"].lower().partition("://")[2] != host:
            return "foreign origin"
        return None
