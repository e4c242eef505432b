"""The scorer's ratings, for submissions: the leaderboard, comparisons, and the figures in each record."""

import asyncio
import collections
import contextlib
import copy

import grpc

from greenroom.core.errors import GreenroomError
from greenroom.core.io.proto_json import given
from greenroom.gateway.submissions.index import Contenders, Entry
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.rpc.server import Host
from greenroom.v1.arena_pb2 import CompareRequest, Comparison, GetLeaderboardRequest, Leaderboard
from greenroom.v1.scorer_pb2 import RateRequest, WeighRequest
from greenroom.v1.submission_pb2 import Rating, Submission

FIELDS = ("num_battles", "num_wins", "win_ratio", "celo_rating", "rated_by", "ratings")
PATIENCE_SECONDS = 5  # of a reader of records, with a scorer that is busy


class Ratings:
    def __init__(self, host: Host, cases: SubmissionRepository) -> None:
        self._peers, self._cases, self._lock = host.peers, cases, asyncio.Lock()
        self._entries: dict[str, Entry] = {}
        self._figures: dict[str, Submission] = {}
        self._roster, self._read_up_to = Contenders({}), 0

    async def roster(self) -> Contenders:
        """As of now. Only the cases that any replica has written since the last time are read."""
        async with self._lock:
            changes, latest = await self._cases.changed_since(self._read_up_to, Entry.of)
            aliases = await self._cases.aliases.all()
            news = {key: entry for key, entry in changes.items() if entry != self._entries.get(key)}
            self._entries |= news
            self._read_up_to = latest
            if news or aliases != [*self._roster.aliases.values()]:
                self._roster = Contenders(self._entries, aliases)
            return self._roster

    async def leaderboard(self, request: GetLeaderboardRequest, roster: Contenders) -> Leaderboard:
        request.anchor = roster.id_of(request.anchor)
        board = await self._peers.scorer.Rate(RateRequest(request=request, twins=roster.twins))
        roster.complete(board)
        return board

    async def compare(self, request: CompareRequest) -> Comparison:
        roster = await self.roster()
        request.first, request.second = roster.id_of(request.first), roster.id_of(request.second)
        known = [roster.contender(name) for name in (request.first, request.second) if name in roster.cases]
        if len(known) < 2:
            known += roster.cases  # to suggest the name that was meant
        return await self._peers.scorer.Weigh(WeighRequest(request=request, twins=roster.twins, known=known))

    async def rated(self, *records: Submission) -> tuple[Submission, ...]:
        """Gives them the latest figures. While the scorer is away, those that this gateway saw last."""
        with contextlib.suppress(GreenroomError, grpc.RpcError):
            self._figures |= await self._ask([record.submission_id for record in records]) if records else {}
        return tuple(map(self.as_last_rated, records))

    def as_last_rated(self, record: Submission) -> Submission:
        if (figures := self._figures.get(record.submission_id)) is None:
            return record
        rated = copy.deepcopy(record)
        for field in FIELDS:
            rated.ClearField(field)  # type: ignore[arg-type]
        rated.MergeFrom(figures)
        return rated

    async def _ask(self, submission_ids: list[str]) -> dict[str, Submission]:
        roster = await self.roster()
        names = {submission_id: roster.contender(submission_id) for submission_id in submission_ids}
        request = RateRequest(twins=roster.twins, names=names.values())
        board = await self._peers.scorer.Rate(request, timeout=PATIENCE_SECONDS)
        ratings = collections.defaultdict[str, list[Rating]](list)
        for source in board.sources:
            for row in board.rows if source.judge == board.judge else source.rows:
                rating = Rating(judge=source.judge, rating=given(row, "rating"), win_ratio=row.win_ratio)
                rating.num_battles, rating.num_wins = row.num_battles, row.num_wins
                ratings[row.name].append(rating)
        return {submission_id: _figures(ratings[name]) for submission_id, name in names.items()}


def _figures(ratings: list[Rating]) -> Submission:
    if not ratings:
        return Submission()
    first = ratings[0]
    return Submission(
        num_battles=first.num_battles,
        num_wins=first.num_wins,
        win_ratio=first.win_ratio,
        celo_rating=given(first, "rating"),
        rated_by=first.judge,
        ratings=ratings,
    )
