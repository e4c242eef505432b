"""RPC handlers for battles, ratings and retirement."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from greenroom.gateway.auth.identity import CALLER
from greenroom.gateway.components import Components
from greenroom.rpc.progress import streamed
from greenroom.v1 import arena_pb2 as arena
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.access_pb2 import ROLE_VOTER


@dataclass
class ArenaHandlers:
    gateway: Components

    async def CreateBattle(self, request: pb.CreateBattleRequest, context: Any) -> arena.Battle:
        return await self.gateway.arena.battle(request)

    async def ArenaChat(self, request: pb.CreateBattleRequest, context: Any) -> pb.ArenaChatResponse:
        return await self.gateway.arena.chat(request)

    def RunArena(self, request: pb.RunArenaRequest, context: Any) -> AsyncIterator[pb.RunArenaResponse]:
        return streamed(lambda report: self.gateway.arena.run(request, report), pb.RunArenaResponse)

    async def GetLeaderboard(self, request: arena.GetLeaderboardRequest, context: Any) -> arena.Leaderboard:
        return await self.gateway.ratings.leaderboard(request)

    async def Compare(self, request: arena.CompareRequest, context: Any) -> arena.Comparison:
        comparison = await self.gateway.ratings.compare(request)
        if CALLER.get().role == ROLE_VOTER:  # the examples are other people's conversations
            comparison.ClearField("examples")
        return comparison

    async def Retire(self, request: pb.RetireRequest, context: Any) -> pb.RetireResponse:
        return await self.gateway.retirement.apply(request.policy, request.dry_run)
