"""Keeps the stored votes and their latest fit in memory, and answers requests for ratings from them."""

import asyncio
import collections
import random
import time
from collections.abc import Mapping, Sequence

import numpy as np
import sqlalchemy as sa
from threadpoolctl import threadpool_limits

from greenroom.core.aio.tasks import cancel_and_wait
from greenroom.core.db.database import Database
from greenroom.core.names import PEOPLE
from greenroom.scorer.ratings import matchmaking, reports, retirement
from greenroom.scorer.ratings.fit import Fit, fit
from greenroom.scorer.ratings.sequential_test import ALPHA
from greenroom.scorer.tables import votes
from greenroom.scorer.votes.arrays import Row, Votes, VotesBuilder
from greenroom.scorer.votes.outcomes import EXACT_VOTES
from greenroom.scorer.votes.repository import VoteRepository
from greenroom.scorer.votes.sources import VoteSources
from greenroom.v1.arena_pb2 import CompareRequest, Comparison, GetLeaderboardRequest, Leaderboard
from greenroom.v1.scorer_pb2 import FindUnderperformersRequest, FindUnderperformersResponse

EXPLAINED_BATTLES = 1000  # from which a comparison takes its examples and traits
MAX_STALE_FRACTION = 0.01  # of the votes may be missing from a fit, above EXACT_VOTES or for matchmaking
REST_FACTOR = 3  # after a fit, no background fit starts for this many times its duration
MAX_CANDIDATES = 100  # matchmaking samples this many models, and weighs all their pairs


class RatingsCache:
    def __init__(self, database: Database, repository: VoteRepository, sources: VoteSources) -> None:
        self._database, self._repository, self._sources, self._lock = database, repository, sources, asyncio.Lock()
        self._builders: dict[str, VotesBuilder] = collections.defaultdict(VotesBuilder)
        self._read_up_to: dict[str, int] = collections.Counter()
        self._fits: dict[str, Fit] = {}
        self._fitting: dict[str, asyncio.Task[None]] = {}
        self._next_fit_time = 0.0
        threadpool_limits(1, "blas")  # for the whole process: a fit on every core would hold up the calls beside it

    async def rate(self, request: GetLeaderboardRequest, twins: Mapping[str, str], names: Sequence[str]) -> Leaderboard:
        counts = await self._sources.counts()
        judge = await self._sources.resolve(request.judge) if request.judge else next(iter(counts), "")
        if request.anchor or request.control_length:
            anchor = twins.get(request.anchor, request.anchor)
            found = await asyncio.to_thread(fit, await self._votes(judge), twins, anchor, request.control_length)
        else:
            found = await self._fit(judge, counts.get(judge, 0), twins)
        board = found.leaderboard(names)
        board.judge = judge or PEOPLE
        for source, count in counts.items():
            listed = board.sources.add(judge=source or PEOPLE, num_votes=count)
            if source != judge and request == GetLeaderboardRequest():
                other = (await self._fit(source, count, twins)).leaderboard(names)
                listed.MergeFrom(Leaderboard.Source(rows=other.rows, warnings=other.warnings))
        return board

    async def compare(
        self, request: CompareRequest, twins: Mapping[str, str], known: list[str], alpha: float = 0
    ) -> Comparison:
        """Compares by the named judge, or else separately by every source that has voted on the pair."""
        judges = [await self._sources.resolve(request.judge)] if request.judge else [*await self._sources.counts()]
        merged = {judge: await self._merged_votes(judge, twins) for judge in judges or [""]}
        first, second = (twins.get(name, name) for name in (request.first, request.second))
        for name in (first, second):
            reports.require_known(name, [*(model for each in merged.values() for model in each.names), *known])
        sides = [{name, *(twin for twin in twins if twins[twin] == name)} for name in (first, second)]
        judge, *others = [source for source in merged if len(merged[source].between(first, second))] or [*merged][:1]
        battles = await self._repository.between(judge, sides[0], sides[1], EXPLAINED_BATTLES)
        result = await asyncio.to_thread(reports.comparison, merged[judge], first, second, battles, alpha or ALPHA)
        result.judge = judge or PEOPLE
        for other in others:
            result.others.add(judge=other).MergeFrom(reports.comparison(merged[other], first, second, []))
        return result

    async def pick(self, candidates: list[str], twins: Mapping[str, str]) -> list[str]:
        sample = random.sample(candidates, min(len(candidates), MAX_CANDIDATES))
        found = await self._fit("", (await self._sources.counts()).get("", 0), twins, may_lag=True)

        def draw() -> list[str]:
            size = len((subset := found.votes.among({*sample})).names)
            counts = np.bincount(subset.left * size + subset.right, minlength=size * size).reshape(size, size)
            indexed = [*enumerate(subset.names)]
            meetings = {frozenset((a, b)): counts[i, j] + counts[j, i] for i, a in indexed for j, b in indexed}
            return matchmaking.draw(matchmaking.pair_weights(sample, found.board, meetings), random.Random())

        return await asyncio.to_thread(draw)

    async def underperformers(self, request: FindUnderperformersRequest) -> FindUnderperformersResponse:
        judge, deployed = await self._sources.for_retirement(request.policy.judge), {*request.deployed}
        board = (await self._fit(judge, (await self._sources.counts()).get(judge, 0), request.twins)).board
        subset = (await self._merged_votes(judge, request.twins)).among(deployed)

        def find() -> FindUnderperformersResponse:
            arguments = subset, board, deployed, request.policy.keep, request.policy.min_battles
            found = FindUnderperformersResponse(evidence=retirement.underperformers(*arguments), judge=judge or PEOPLE)
            found.spared.extend(retirement.spared(*arguments, {evidence.first for evidence in found.evidence}))
            for evidence in (*found.evidence, *(spared.evidence for spared in found.spared)):
                evidence.judge = found.judge
            return found

        return await asyncio.to_thread(find)

    async def close(self) -> None:
        await cancel_and_wait(*self._fitting.values())

    async def _fit(self, judge: str, count: int, twins: Mapping[str, str], may_lag: bool = False) -> Fit:
        """Fitting a million votes takes seconds, so a slightly stale fit is returned while the next is computed."""
        twins, may_lag, min_votes = dict(twins), may_lag or count > EXACT_VOTES, (1 - MAX_STALE_FRACTION) * count
        while True:
            last = self._fits.get(judge)
            if last and last.num_votes >= count and last.has_same_twins(twins):
                return last
            if last and may_lag and last.num_votes >= min_votes and last.has_no_stale_rows(twins):
                if time.monotonic() > self._next_fit_time:
                    self._refit(judge, twins)
                return last
            started_here = judge not in self._fitting
            await asyncio.shield(self._refit(judge, twins))
            if started_here:
                return self._fits[judge]

    def _refit(self, judge: str, twins: Mapping[str, str]) -> asyncio.Task[None]:
        async def refit() -> None:
            try:
                all_votes, start = await self._votes(judge), time.monotonic()
                self._fits[judge] = await asyncio.to_thread(fit, all_votes, twins)
                self._next_fit_time = time.monotonic() + REST_FACTOR * (time.monotonic() - start)
            finally:
                del self._fitting[judge]

        if judge not in self._fitting:
            self._fitting[judge] = asyncio.create_task(refit())
        return self._fitting[judge]

    async def _merged_votes(self, judge: str, twins: Mapping[str, str]) -> Votes:
        return await asyncio.to_thread((await self._votes(judge)).merge_twins, twins)

    async def _votes(self, judge: str) -> Votes:
        """Reads only the new votes. Writes are serialized, so none can appear with a number below one already read."""

        def read(connection: sa.Connection) -> Votes:
            columns = sa.select(*votes.c[("number", *Row._fields)]).order_by(votes.c.number).limit(100_000)
            query = columns.where(votes.c.judge == judge, votes.c.number > sa.bindparam("after"))
            while rows := connection.execute(query, {"after": self._read_up_to[judge]}).all():
                self._builders[judge].add(row[1:] for row in rows)
                self._read_up_to[judge] = rows[-1].number
            return self._builders[judge].votes

        async def read_locked() -> Votes:
            async with self._lock:
                return await self._database.read(read)

        return await asyncio.shield(read_locked())  # a cancellation must not release the lock while the thread reads
