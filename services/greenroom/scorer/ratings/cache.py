"""The stored votes, in memory, and what follows from them."""

import asyncio
import collections
import random
import time
from collections.abc import Mapping, Sequence

import numpy as np
import sqlalchemy as sa
from threadpoolctl import threadpool_limits

from greenroom.core.aio.tasks import stop
from greenroom.core.db.database import Database
from greenroom.core.names import PEOPLE
from greenroom.scorer.ratings import matchmaking, reports, retirement
from greenroom.scorer.ratings.fit import Fit, fit
from greenroom.scorer.tables import votes
from greenroom.scorer.votes.arrays import Collector, Row, Votes
from greenroom.scorer.votes.outcomes import EXACT_VOTES
from greenroom.scorer.votes.repository import VoteRepository
from greenroom.scorer.votes.sources import VoteSources
from greenroom.v1.arena_pb2 import CompareRequest, Comparison, GetLeaderboardRequest, Leaderboard
from greenroom.v1.scorer_pb2 import FindUnderperformersRequest, FindUnderperformersResponse

EXPLAINED_BATTLES = 1000
STALE_SHARE = 0.01  # of the votes may be newer than the fit, beyond that, and for matchmaking
REST_FACTOR = 3  # times as long as a fit took, before one that nobody waits for
MOST_CANDIDATES = 100  # of whose pairs one is drawn


class RatingsCache:
    def __init__(self, database: Database, repository: VoteRepository, sources: VoteSources) -> None:
        self._database, self._repository, self._sources, self._lock = database, repository, sources, asyncio.Lock()
        self._collectors: dict[str, Collector] = collections.defaultdict(Collector)
        self._read_up_to: dict[str, int] = collections.Counter()
        self._fits: dict[str, Fit] = {}
        self._fitting: dict[str, asyncio.Task[None]] = {}
        self._rested = 0.0
        threadpool_limits(1, "blas")  # for the whole process: a fit on every core would hold up the calls beside it

    async def rate(self, request: GetLeaderboardRequest, twins: Mapping[str, str], names: Sequence[str]) -> Leaderboard:
        counts = await self._sources.counts()
        judge = await self._sources.named(request.judge) if request.judge else next(iter(counts), "")
        if request.anchor or request.control_length:
            anchor = twins.get(request.anchor, request.anchor)
            found = await asyncio.to_thread(fit, await self._votes(judge), twins, anchor, request.control_length)
        else:
            found = await self._fit(judge, counts.get(judge, 0), twins)
        board = found.of(names)
        board.judge = judge or PEOPLE
        for source, count in counts.items():
            listed = board.sources.add(judge=source or PEOPLE, num_votes=count)
            if source != judge and request == GetLeaderboardRequest():
                own = (await self._fit(source, count, twins)).of(names)
                listed.MergeFrom(Leaderboard.Source(rows=own.rows, warnings=own.warnings))
        return board

    async def compare(self, request: CompareRequest, twins: Mapping[str, str], known: list[str]) -> Comparison:
        """By the judge that is named, or else by every source that has voted on the two, each apart."""
        judges = [await self._sources.named(request.judge)] if request.judge else [*await self._sources.counts()]
        pooled = {judge: await self._pooled(judge, twins) for judge in judges or [""]}
        first, second = (twins.get(name, name) for name in (request.first, request.second))
        for name in (first, second):
            reports.require_known(name, [*(own for votes in pooled.values() for own in votes.names), *known])
        sides = [{name, *(twin for twin in twins if twins[twin] == name)} for name in (first, second)]
        judge, *others = [own for own in pooled if len(pooled[own].between(first, second))] or [*pooled][:1]
        battles = await self._repository.between(judge, sides[0], sides[1], EXPLAINED_BATTLES)
        result = await asyncio.to_thread(reports.comparison, pooled[judge], first, second, battles)
        result.judge = judge or PEOPLE
        for other in others:
            result.others.add(judge=other).MergeFrom(reports.comparison(pooled[other], first, second, []))
        return result

    async def pick(self, candidates: list[str], twins: Mapping[str, str]) -> list[str]:
        some = random.sample(candidates, min(len(candidates), MOST_CANDIDATES))
        found = await self._fit("", (await self._sources.counts()).get("", 0), twins, may_lag=True)

        def draw() -> list[str]:
            size = len((met := found.votes.among({*some})).names)
            counts = np.bincount(met.left * size + met.right, minlength=size * size).reshape(size, size)
            places = [*enumerate(met.names)]
            meetings = {frozenset((a, b)): counts[i, j] + counts[j, i] for i, a in places for j, b in places}
            return matchmaking.draw(matchmaking.pair_weights(some, found.board, meetings), random.Random())

        return await asyncio.to_thread(draw)

    async def underperformers(self, request: FindUnderperformersRequest) -> FindUnderperformersResponse:
        judge, deployed = await self._sources.deciding(request.policy.judge), {*request.deployed}
        board = (await self._fit(judge, (await self._sources.counts()).get(judge, 0), request.twins)).board
        met = (await self._pooled(judge, request.twins)).among(deployed)

        def find() -> FindUnderperformersResponse:
            arguments = met, board, deployed, request.policy.keep, request.policy.min_battles
            found = FindUnderperformersResponse(evidence=retirement.underperformers(*arguments), judge=judge or PEOPLE)
            found.spared.extend(retirement.spared(*arguments, {evidence.first for evidence in found.evidence}))
            for evidence in (*found.evidence, *(spared.evidence for spared in found.spared)):
                evidence.judge = found.judge
            return found

        return await asyncio.to_thread(find)

    async def close(self) -> None:
        await stop(*self._fitting.values())

    async def _fit(self, judge: str, count: int, twins: Mapping[str, str], may_lag: bool = False) -> Fit:
        """A million votes take seconds. A fit that lacks few of them answers at once, while the next is made."""
        twins, may_lag = dict(twins), may_lag or count > EXACT_VOTES
        while True:
            last = self._fits.get(judge)
            if last and last.counted >= count and last.is_pooled_as(twins):
                return last
            if last and may_lag and last.counted >= (1 - STALE_SHARE) * count and last.is_like(twins):
                if time.monotonic() > self._rested:
                    self._refit(judge, twins)
                return last
            is_own = judge not in self._fitting
            await asyncio.shield(self._refit(judge, twins))
            if is_own:
                return self._fits[judge]

    def _refit(self, judge: str, twins: Mapping[str, str]) -> asyncio.Task[None]:
        async def refit() -> None:
            try:
                unpooled, start = await self._votes(judge), time.monotonic()
                self._fits[judge] = await asyncio.to_thread(fit, unpooled, twins)
                self._rested = time.monotonic() + REST_FACTOR * (time.monotonic() - start)
            finally:
                del self._fitting[judge]

        if judge not in self._fitting:
            self._fitting[judge] = asyncio.create_task(refit())
        return self._fitting[judge]

    async def _pooled(self, judge: str, twins: Mapping[str, str]) -> Votes:
        return await asyncio.to_thread((await self._votes(judge)).pooled, twins)

    async def _votes(self, judge: str) -> Votes:
        """Writers take turns, so no vote can appear behind one that has been read."""

        def read(connection: sa.Connection) -> Votes:
            columns = sa.select(*votes.c[("number", *Row._fields)]).order_by(votes.c.number).limit(100_000)
            while rows := connection.execute(
                columns.where(votes.c.judge == judge, votes.c.number > self._read_up_to[judge])
            ).all():
                self._collectors[judge].add(row[1:] for row in rows)
                self._read_up_to[judge] = rows[-1].number
            return self._collectors[judge].votes

        async def alone() -> Votes:
            async with self._lock:
                return await self._database.read(read)

        return await asyncio.shield(alone())  # the lock has to outlast the thread
