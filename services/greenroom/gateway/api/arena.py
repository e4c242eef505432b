"""GatewayService's methods for the arena."""

from collections.abc import AsyncIterator
from typing import Any

from greenroom.gateway.arena.battles import Arena
from greenroom.gateway.arena.ratings import Ratings
from greenroom.gateway.arena.retirement import Retirement
from greenroom.gateway.auth.identity import CALLER
from greenroom.gateway.chat_router import ChatRouter
from greenroom.gateway.lifecycle import Lifecycle
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.rpc.progress import streamed
from greenroom.rpc.server import Host
from greenroom.v1 import arena_pb2 as arena
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.access_pb2 import ROLE_VOTER
from greenroom.v1.storage_pb2 import CollectGarbageRequest, Garbage
from greenroom.workers.devices import Hardware


class ArenaMethods:
    def __init__(self, host: Host, cases: SubmissionRepository, hardware: Hardware) -> None:
        self._host, self._cases, self._ratings = host, cases, Ratings(host, cases)
        self.chats = ChatRouter(host, cases, self._ratings)
        self.lifecycle = Lifecycle(host, cases, hardware)
        self._arena = Arena(host, self.chats, self._ratings)
        self.retirement = Retirement(host, self._ratings, self.lifecycle)

    async def CreateBattle(self, request: pb.CreateBattleRequest, context: Any) -> arena.Battle:
        return await self._arena.battle(request)

    async def ArenaChat(self, request: pb.CreateBattleRequest, context: Any) -> pb.ArenaChatResponse:
        return await self._arena.chat(request)

    async def CastVote(self, request: arena.CastVoteRequest, context: Any) -> arena.Battle:
        return await self._host.peers.scorer.CastVote(request)

    def RunArena(self, request: pb.RunArenaRequest, context: Any) -> AsyncIterator[pb.RunArenaResponse]:
        return streamed(lambda report: self._arena.run(request, report), pb.RunArenaResponse)

    async def ImportVotes(self, request: arena.ImportVotesRequest, context: Any) -> arena.ImportVotesResponse:
        return await self._host.peers.scorer.ImportVotes(request)

    async def ListBattles(self, request: arena.ListBattlesRequest, context: Any) -> arena.ListBattlesResponse:
        return await self._host.peers.scorer.ListBattles(request)

    async def GetLeaderboard(self, request: arena.GetLeaderboardRequest, context: Any) -> arena.Leaderboard:
        return await self._ratings.leaderboard(request, await self._ratings.roster())

    async def Compare(self, request: arena.CompareRequest, context: Any) -> arena.Comparison:
        comparison = await self._ratings.compare(request)
        if CALLER.get().role == ROLE_VOTER:  # they are other people's conversations
            comparison.ClearField("examples")
        return comparison

    async def Retire(self, request: pb.RetireRequest, context: Any) -> pb.RetireResponse:
        return await self.retirement.apply(request.policy, request.dry_run)

    async def CollectGarbage(self, request: CollectGarbageRequest, context: Any) -> Garbage:
        overdue = await self.retirement.tear_down_overdue(request.dry_run)
        garbage = await self._host.peers.storage.CollectGarbage(request)
        garbage.items.extend(Garbage.Item(kind="retired submission", name=record.submission_id) for record in overdue)
        return garbage
