"""Authentication: checks the token that a request carries, and says whose it is."""

import time

from greenroom.core import home
from greenroom.core.errors import Unauthenticated
from greenroom.core.settings import Settings
from greenroom.gateway.auth.identity import Caller
from greenroom.gateway.auth.token_repository import TokenRepository
from greenroom.rpc.credentials import Credentials, matches
from greenroom.v1.access_pb2 import ROLE_ADMIN


class Authenticator:
    def __init__(self, settings: Settings, tokens: TokenRepository) -> None:
        self._admin_token, self._home_key, self._tokens = settings.admin_token, home.key(settings.home), tokens

    async def identify(self, credentials: Credentials) -> Caller:
        # Requests through a proxy come from loopback too. So with tokens, only the home's key proves ownership.
        has_key = matches(credentials.home_key, self._home_key)
        if not self._admin_token:
            return Caller("", ROLE_ADMIN, owns_home=has_key or credentials.is_direct)
        if not credentials.token:
            raise Unauthenticated("this mesh asks for a token; set GREENROOM_TOKEN, or send it as a bearer token")
        if matches(credentials.token, self._admin_token):
            return Caller("", ROLE_ADMIN, owns_home=has_key)
        if (token := await self._tokens.find(credentials.token)) is None:
            raise Unauthenticated("the token is unknown, or has been revoked")
        if token.HasField("expire_time") and token.expire_time.ToNanoseconds() < time.time_ns():
            raise Unauthenticated("the token has expired; an admin makes a new one with `greenroom token create`")
        return Caller(token.user, token.role, owns_home=has_key)
