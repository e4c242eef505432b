"""ScorerService: safety scores, judged battles, votes and ratings."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from greenroom.core.db.database import Database
from greenroom.core.errors import Aborted
from greenroom.core.names import PEOPLE
from greenroom.core.progress import Report, ignore_progress
from greenroom.rpc.batching import message_batches
from greenroom.rpc.paging import page_size
from greenroom.rpc.policy import MAX_MESSAGE_BYTES
from greenroom.rpc.progress import Operation
from greenroom.rpc.server import Host, Service
from greenroom.scorer.judges.judge import context_of
from greenroom.scorer.judges.pool import JudgePool
from greenroom.scorer.judges.registry import download
from greenroom.scorer.safety.scoring import SafetyRun
from greenroom.scorer.votes.imports import VoteImporter
from greenroom.scorer.votes.outcomes import EXACT_VOTES
from greenroom.scorer.votes.repository import VoteRepository
from greenroom.scorer.votes.sources import VoteSources
from greenroom.v1 import arena_pb2 as arena
from greenroom.v1 import scorer_pb2 as pb
from greenroom.v1 import scorer_pb2_grpc as stubs
from greenroom.v1.judge_pb2 import DecideRequest, ScoreRequest
from greenroom.workers import eviction
from greenroom.workers.budget import Budget
from greenroom.workers.devices import find_hardware

if TYPE_CHECKING:
    from greenroom.scorer.ratings.cache import RatingsCache


SCORE_BATCH = 32
WARM_SECONDS = 10


class Scorer(stubs.ScorerServiceServicer):
    def __init__(self, host: Host, database: Database, budget: Budget, pool: JudgePool) -> None:
        self._host, self._database, self._budget, self._pool = host, database, budget, pool
        self.votes, self.imports = VoteRepository(database, host.settings.votes_per_minute), VoteImporter(database)
        self._sources, self._scoring_locks = VoteSources(database, pool.resolve), host.locks("scores")
        self._twins: dict[str, str] = {}  # from the latest Rate request
        self._twins_hash = ""

    @functools.cached_property
    def _ratings(self) -> "RatingsCache":
        from greenroom.scorer.ratings.cache import RatingsCache  # SciPy would slow every start of the mesh

        return RatingsCache(self._database, self.votes, self._sources)

    async def ScoreSafety(self, request: pb.ScoreSafetyRequest, context: Any) -> AsyncIterator[pb.ScoreSafetyResponse]:
        async def score(report: Report) -> pb.ScoreSafetyResponse:
            async with self._scoring_locks[request.fingerprint]:
                return await SafetyRun(request, self._host, self._database, self._budget, self._pool, report).run()

        run = Operation(score)
        async with contextlib.aclosing(run.follow()) as updates:
            async for progress in updates:
                yield pb.ScoreSafetyResponse(progress=progress)
        yield run.task.result()

    async def PickPair(self, request: pb.PickPairRequest, context: Any) -> pb.PickPairResponse:
        left, right = await self._ratings.pick([*request.candidates], request.twins)
        return pb.PickPairResponse(left=left, right=right)

    async def OpenBattle(self, request: arena.Battle, context: Any) -> arena.Battle:
        return await self.votes.open_battle(request)

    async def JudgeBattles(self, request: pb.JudgeBattlesRequest, context: Any) -> pb.JudgeBattlesResponse:
        spec = await self._pool.resolve(request.judge or self._host.settings.arena_judge)
        async with self._pool.acquire(spec, ignore_progress) as (judge, _):
            decision = await judge.Decide(DecideRequest(battles=request.battles))
        for battle, winner in zip(request.battles, decision.winners, strict=True):
            battle.winner, battle.judge = winner, spec.title
            battle.create_time.GetCurrentTime()
        await self.votes.add_judged(decided := [battle for battle in request.battles if battle.winner])
        return pb.JudgeBattlesResponse(judge=spec.title, votes=len(decided), problem=decision.problem)

    async def FindBattles(self, request: pb.BattleNames, context: Any) -> pb.BattleNames:
        return pb.BattleNames(names=await self.votes.decided_names(request.names))

    async def DescribeJudge(self, request: pb.DescribeJudgeRequest, context: Any) -> pb.JudgeFacts:
        spec = await self._pool.resolve(request.judge)
        memory = await asyncio.to_thread(download, spec, self._host.settings, ignore_progress)
        return pb.JudgeFacts(title=spec.title, memory_bytes=memory)

    async def ScoreReplies(self, request: pb.ScoreRepliesRequest, context: Any) -> pb.ScoreRepliesResponse:
        spec, items = await self._pool.resolve(request.judge), list[ScoreRequest.Item]()
        for group in request.groups:
            context, conversation = context_of(group.conversation), group.conversation
            items += [
                ScoreRequest.Item(text=text, context=context, conversation=conversation) for text in group.replies
            ]
        async with self._pool.acquire(spec, ignore_progress) as (judge, _):
            batches = (ScoreRequest(items=batch) for batch in message_batches(items, SCORE_BATCH))
            scores = [score for batch in batches for score in (await judge.Score(batch)).scores]
        return pb.ScoreRepliesResponse(judge=spec.title, scores=scores)

    async def CastVote(self, request: arena.CastVoteRequest, context: Any) -> arena.Battle:
        return await self.votes.cast_vote(request)

    async def ImportVotes(self, request: arena.ImportVotesRequest, context: Any) -> arena.ImportVotesResponse:
        return await self.imports.add(request)

    async def ListBattles(self, request: arena.ListBattlesRequest, context: Any) -> arena.ListBattlesResponse:
        judge, page = await self._sources.resolve(request.judge), arena.ListBattlesResponse()
        found = await self.votes.page(judge, int(request.page_token or 0), page_size(request) + 1)
        for number, battle in found[: page_size(request)]:
            page.battles.append(battle)
            page.next_page_token = str(number) if number != found[-1][0] else ""
            if page.ByteSize() > MAX_MESSAGE_BYTES // 2:
                break
        return page

    async def Rate(self, request: pb.RateRequest, context: Any) -> arena.Leaderboard:
        if not (request.request.judge or request.request.anchor or await self._sources.counts()):
            return arena.Leaderboard(judge=PEOPLE)
        if request.twins or not request.twins_hash:
            self._twins, self._twins_hash = dict(request.twins), request.twins_hash
        elif request.twins_hash != self._twins_hash:
            raise Aborted("the scorer does not have this map of twins; send it with the request")
        return await self._ratings.rate(request.request, self._twins, request.names)

    async def Weigh(self, request: pb.WeighRequest, context: Any) -> arena.Comparison:
        """Compares two models."""
        return await self._ratings.compare(request.request, request.twins, [*request.known], request.alpha)

    async def FindUnderperformers(
        self, request: pb.FindUnderperformersRequest, context: Any
    ) -> pb.FindUnderperformersResponse:
        return await self._ratings.underperformers(request)

    async def keep_warm(self) -> None:
        """Keeps a large arena's ratings cached, so that no request waits for its votes to be read and fitted."""
        if sum((await self._sources.counts()).values()) > EXACT_VOTES:
            await self._ratings.rate(arena.GetLeaderboardRequest(), self._twins, [])

    async def aclose(self) -> None:
        if "_ratings" in vars(self):
            await self._ratings.close()


@contextlib.asynccontextmanager
async def _open(host: Host) -> AsyncIterator[Scorer]:
    with (
        contextlib.closing(Database(host.settings, Path(__file__).parent)) as database,
        contextlib.closing(Budget(host.settings, find_hardware(host.settings).devices)) as budget,
    ):
        async with (
            contextlib.aclosing(JudgePool(host, budget)) as pool,
            contextlib.aclosing(Scorer(host, database, budget, pool)) as scorer,
            host.loops.every(eviction.CHECK_SECONDS, "unloading idle judges", pool.evict),
            host.loops.every(3600, "deleting expired battles", scorer.votes.delete_expired_battles),
            host.loops.every(3600, "deleting abandoned imports", scorer.imports.delete_abandoned),
            host.loops.every(WARM_SECONDS, "fitting the ratings", scorer.keep_warm),
        ):
            yield scorer


SERVICE = Service("scorer", pb.DESCRIPTOR, stubs.add_ScorerServiceServicer_to_server, _open)
