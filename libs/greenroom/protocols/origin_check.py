"""Protects the HTTP port from other local accounts, cross-site requests and DNS rebinding."""

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from greenroom.core.errors import Forbidden
from greenroom.core.settings import Settings, split_commas
from greenroom.rpc.credentials import host_header_name, is_loopback
from greenroom.rpc.listening import is_private
from greenroom.rpc.peer_account import require_own_account


class OriginCheck:
    """A cross-site request has a foreign Origin header, and a DNS-rebinding one has a foreign Host header."""

    def __init__(self, app: ASGIApp, settings: Settings, has_tokens: bool) -> None:
        self._app, self._hosts = app, split_commas(settings.allowed_hosts.lower())
        self._checks_host = is_loopback(settings.host) and not has_tokens
        self._checks_account = is_private(settings, has_tokens)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        try:
            self._check(scope)
        except Forbidden as refusal:
            app = JSONResponse({"error": str(refusal)}, 403)
        await app(scope, receive, send)

    def _check(self, scope: Scope) -> None:
        headers, advice = Headers(scope=scope), "the operator can add its name to GREENROOM_ALLOWED_HOSTS"
        host = headers.get("host", "").lower()
        if scope["path"] != "/health":
            if self._checks_account:
                require_own_account(scope["client"], [scope["server"]])
            if self._checks_host and not (is_loopback(host_header_name(host)) or host_header_name(host) in self._hosts):
                raise Forbidden(f"foreign host; {advice}")
        origin = headers["origin"].lower().partition("://")[2] if "origin" in headers else host
        if origin != host and host_header_name(origin) not in self._hosts:
            raise Forbidden(f"foreign origin; {advice}")
