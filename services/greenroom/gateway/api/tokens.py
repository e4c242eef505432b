"""GatewayService's methods for API tokens."""

from typing import Any

from google.protobuf.empty_pb2 import Empty

from greenroom.core.errors import WrongState
from greenroom.gateway.auth.authorizer import Authorizer
from greenroom.gateway.auth.identity import CALLER
from greenroom.gateway.auth.token_repository import TokenRepository
from greenroom.v1 import access_pb2 as pb


class TokenMethods:
    gate: Authorizer
    _tokens: TokenRepository

    async def GetCaller(self, request: pb.GetCallerRequest, context: Any) -> pb.Caller:
        return pb.Caller(user=CALLER.get().user, role=CALLER.get().role)

    async def CreateToken(self, request: pb.CreateTokenRequest, context: Any) -> pb.Token:
        if not self.gate.asks_for_tokens:
            raise WrongState("this mesh asks for no token; set GREENROOM_ADMIN_TOKEN, and restart it")
        return await self._tokens.create(request)

    async def ListTokens(self, request: pb.ListTokensRequest, context: Any) -> pb.ListTokensResponse:
        return pb.ListTokensResponse(tokens=await self._tokens.all())

    async def DeleteToken(self, request: pb.DeleteTokenRequest, context: Any) -> Empty:
        await self._tokens.delete(request.name)
        return Empty()
