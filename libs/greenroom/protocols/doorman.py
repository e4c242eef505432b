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
        self._checks_host = is_loopback(settings.host) and not has_tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        problem = self._problem(Headers(scope=scope), scope["path"])
        await (JSONResponse({"error": problem}, 403) if problem else self._app)(scope, receive, send)

    def _problem(self, headers: Headers, path: str) -> str | None:
        host, advice = headers.get("host", "").lower(), "the operator can add its name to GREENROOM_ALLOWED_HOSTS"
        if self._checks_host and path != "/health" and not (is_loopback(_name(host)) or _name(host) in self._hosts):
            return f"foreign host; {advice}"
        origin = headers["origin"].lower().partition("://")[2] if "origin" in headers else host
        return None if origin == host or _name(origin) in self._hosts else f"foreign origin; {advice}"


def _name(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
