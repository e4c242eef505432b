"""RPC handlers for API tokens."""

from dataclasses import dataclass
from typing import Any

from google.protobuf.empty_pb2 import Empty

from greenroom.core.errors import WrongState
from greenroom.core.names import TokenName
from greenroom.gateway.auth.identity import CALLER
from greenroom.gateway.components import Components
from greenroom.v1 import access_pb2 as pb


@dataclass
class TokenHandlers:
    gateway: Components

    async def GetCaller(self, request: pb.GetCallerRequest, context: Any) -> pb.Caller:
        return pb.Caller(user=CALLER.get().user, role=CALLER.get().role)

    async def CreateToken(self, request: pb.CreateTokenRequest, context: Any) -> pb.Token:
        if not self.gateway.authorizer.asks_for_tokens:
            raise WrongState("this mesh asks for no token; set GREENROOM_ADMIN_TOKEN, and restart it")
        return await self.gateway.tokens.create(request)

    async def ListTokens(self, request: pb.ListTokensRequest, context: Any) -> pb.ListTokensResponse:
        return pb.ListTokensResponse(tokens=await self.gateway.tokens.all())

    async def DeleteToken(self, request: pb.DeleteTokenRequest, context: Any) -> Empty:
        await self.gateway.tokens.delete(TokenName(request.name))
        return Empty()
