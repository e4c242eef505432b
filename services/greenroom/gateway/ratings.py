"""The scorer's ratings, for submissions: the leaderboard, comparisons, and the figures in each record."""

import asyncio
import contextlib
import functools

import grpc

from greenroom.core.errors import GreenroomError
from greenroom.gateway.cases import Cases
from greenroom.gateway.roster import Roster
from greenroom.rpc.server import Host
from greenroom.v1.arena_pb2 import CompareRequest, Comparison, GetLeaderboardRequest, Leaderboard
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.scorer_pb2 import RateRequest, WeighRequest
from greenroom.v1.submission_pb2 import Submission

FIELDS = ("num_battles", "num_wins", "win_ratio", "celo_rating", "rated_by")


class Ratings:
    def __init__(self, host: Host, cases: Cases) -> None:
        self._peers, self._cases, self._lock = host.peers, cases, asyncio.Lock()
        self._is_stale = True

    async def roster(self) -> Roster:
        return Roster(await self._cases.all(), await self._cases.aliases.all())

    async def leaderboard(self, request: GetLeaderboardRequest, roster: Roster) -> Leaderboard:
        request.anchor = roster.id_of(request.anchor)
        board = await self._peers.scorer.Rate(RateRequest(request=request, twins=roster.twins))
        roster.complete(board)
        return board

    async def compare(self, request: CompareRequest) -> Comparison:
        roster = await self.roster()
        request.first, request.second = roster.id_of(request.first), roster.id_of(request.second)
        return await self._peers.scorer.Weigh(WeighRequest(request=request, twins=roster.twins, known=roster.cases))

    def expire(self) -> None:
        """After a vote, or a new submission."""
        self._is_stale = True

    async def refresh(self) -> None:
        """Updates the records before they are read. While the scorer is away, they stay as they are."""
        async with self._lock:
            if not self._is_stale:
                return
            self._is_stale, is_done = False, False
            try:
                with contextlib.suppress(GreenroomError, grpc.RpcError):
                    await self._write(await self.roster())
                    is_done = True
            finally:
                self._is_stale |= not is_done

    async def _write(self, roster: Roster) -> None:
        board = await self._peers.scorer.Rate(RateRequest(twins=roster.twins))
        rows = {row.name: row for row in board.rows}
        for submission_id, case in roster.cases.items():
            figures = Submission()
            if row := rows.get(roster.contender(submission_id)):
                figures = Submission(num_battles=row.num_battles, num_wins=row.num_wins, rated_by=board.judge)
                figures.win_ratio, figures.celo_rating = row.win_ratio, row.rating
            if any(getattr(figures, field) != getattr(case.submission, field) for field in FIELDS):
                await self._cases.update(submission_id, functools.partial(_set, figures))


def _set(figures: Submission, case: Case) -> None:
    for field in FIELDS:
        case.submission.ClearField(field)  # type: ignore[arg-type]
    case.submission.MergeFrom(figures)
