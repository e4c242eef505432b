"""RPC handlers for aliases and challenges."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from google.protobuf.empty_pb2 import Empty

from greenroom.core.progress import Report
from greenroom.gateway.api.jobs import resolve_formatter
from greenroom.gateway.components import Components
from greenroom.rpc.credentials import hub_token
from greenroom.rpc.progress import streamed
from greenroom.v1 import alias_pb2 as pb


@dataclass
class AliasHandlers:
    gateway: Components

    async def CreateAlias(self, request: pb.CreateAliasRequest, context: Any) -> pb.Alias:
        target = await self.gateway.submissions.id_of(request.submission)
        return await self.gateway.aliases.create(request.alias_id, target)

    async def ListAliases(self, request: pb.ListAliasesRequest, context: Any) -> pb.ListAliasesResponse:
        return pb.ListAliasesResponse(aliases=await self.gateway.aliases.all())

    async def PromoteAlias(self, request: pb.PromoteAliasRequest, context: Any) -> pb.Promotion:
        return await self.gateway.promotions.promote(
            request.name, request.submission, request.judge, request.override_regression
        )

    async def RollbackAlias(self, request: pb.RollbackAliasRequest, context: Any) -> pb.Alias:
        return await self.gateway.promotions.roll_back(request.name)

    async def DeleteAlias(self, request: pb.DeleteAliasRequest, context: Any) -> Empty:
        await self.gateway.aliases.delete(request.name)
        return Empty()

    def CreateChallenger(
        self, request: pb.CreateChallengerRequest, context: Any
    ) -> AsyncIterator[pb.CreateChallengerResponse]:
        async def challenge(report: Report) -> pb.Challenge:
            await resolve_formatter(request.spec, self.gateway.submissions)
            result = await self.gateway.challenges.start_or_join(request, hub_token(context), report)
            result.submission.CopyFrom((await self.gateway.ratings.with_ratings(result.submission))[0])
            return result

        return streamed(challenge, pb.CreateChallengerResponse)
