"""The stored votes, in memory, and what follows from them."""

import asyncio
import collections
import random
from collections.abc import Mapping

import numpy as np
import sqlalchemy as sa

from greenroom.core.database import Database
from greenroom.scorer.ledger import PEOPLE, Ledger
from greenroom.scorer.ratings import matchmaking, reports, retirement
from greenroom.scorer.ratings.votes import Collector, Row, Votes
from greenroom.scorer.tables import votes
from greenroom.v1.arena_pb2 import CompareRequest, Comparison, GetLeaderboardRequest, Leaderboard
from greenroom.v1.scorer_pb2 import FindUnderperformersRequest

EXPLAINED_BATTLES = 1000
STALE_SHARE = 0.01  # of the votes may be newer than the ratings that matchmaking goes by


class Standings:
    def __init__(self, database: Database, ledger: Ledger) -> None:
        self._database, self._ledger, self._lock = database, ledger, asyncio.Lock()
        self._collectors: dict[str, Collector] = collections.defaultdict(Collector)
        self._read_up_to: dict[str, int] = collections.Counter()
        self._for_matchmaking = Leaderboard()

    async def rate(self, request: GetLeaderboardRequest, twins: Mapping[str, str]) -> Leaderboard:
        judge = await self._ledger.whose(request.judge)
        pooled, anchor = await self._votes(judge, twins), twins.get(request.anchor, request.anchor)
        board = await asyncio.to_thread(reports.leaderboard, pooled, anchor, request.control_length)
        board.judge = judge or PEOPLE
        return board

    async def compare(self, request: CompareRequest, twins: Mapping[str, str], known: list[str]) -> Comparison:
        judge = await self._ledger.whose(request.judge)
        pooled, names = await self._votes(judge, twins), [twins.get(n, n) for n in (request.first, request.second)]
        for name in names:
            reports.require_known(name, [*pooled.names, *known])
        first, second = ({name, *(twin for twin in twins if twins[twin] == name)} for name in names)
        battles = await self._ledger.between(judge, first, second, EXPLAINED_BATTLES)
        result = await asyncio.to_thread(reports.comparison, pooled, names[0], names[1], battles)
        result.judge = judge or PEOPLE
        return result

    async def pick(self, candidates: list[str], twins: Mapping[str, str]) -> list[str]:
        pooled = await self._votes("", twins)
        if abs(len(pooled) - self._for_matchmaking.num_votes) > STALE_SHARE * len(pooled):
            self._for_matchmaking = await asyncio.to_thread(reports.leaderboard, pooled)
        size = len(pooled.names)
        met = np.bincount(pooled.left * size + pooled.right, minlength=size * size).reshape(size, size)
        places = {name: place for place, name in enumerate(pooled.names) if name in candidates}
        meetings = {frozenset((a, b)): met[i, j] + met[j, i] for a, i in places.items() for b, j in places.items()}
        return matchmaking.draw(matchmaking.pair_weights(candidates, self._for_matchmaking, meetings), random.Random())

    async def underperformers(self, request: FindUnderperformersRequest) -> list[Comparison]:
        judge, policy = await self._ledger.whose(request.policy.judge), request.policy
        pooled = await self._votes(judge, request.twins)

        def find() -> list[Comparison]:
            board = reports.leaderboard(pooled)
            return retirement.underperformers(pooled, board, {*request.deployed}, policy.keep, policy.min_battles)

        found = await asyncio.to_thread(find)
        for evidence in found:
            evidence.judge = judge or PEOPLE
        return found

    async def _votes(self, judge: str, twins: Mapping[str, str]) -> Votes:
        def read(connection: sa.Connection) -> Votes:
            columns = votes.c[("number", *Row._fields)]
            new = sa.select(*columns).where(votes.c.judge == judge, votes.c.number > self._read_up_to[judge])
            for rows in connection.execute(new.order_by(votes.c.number)).partitions(100_000):
                self._collectors[judge].add(Row(*row[1:]) for row in rows)
                self._read_up_to[judge] = rows[-1].number
            return self._collectors[judge].votes.pooled(twins)

        async def alone() -> Votes:
            async with self._lock:
                return await self._database.read(read)

        return await asyncio.shield(alone())  # the lock has to outlast the thread
