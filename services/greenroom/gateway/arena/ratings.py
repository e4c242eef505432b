"""Fetches ratings from the scorer: the leaderboard, comparisons, and the figures in each submission."""

import collections
import contextlib
import copy
from collections.abc import Iterator

from greenroom.core.errors import Aborted, GreenroomError, NotFound
from greenroom.core.io.proto_json import field_or_none
from greenroom.gateway.arena import leaderboard
from greenroom.gateway.submissions.index import SubmissionIndex
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.rpc.peers import Peers
from greenroom.rpc.status import translating_rpc_errors
from greenroom.v1.arena_pb2 import CompareRequest, Comparison, GetLeaderboardRequest, Leaderboard
from greenroom.v1.scorer_pb2 import RateRequest, WeighRequest
from greenroom.v1.submission_pb2 import Rating, Submission

RATING_FIELDS = ("num_battles", "num_wins", "win_ratio", "celo_rating", "rated_by", "ratings")
TIMEOUT_SECONDS = 5  # for a submission's ratings, so that a busy scorer does not hold up reading it


class Ratings:
    def __init__(self, peers: Peers, submissions: SubmissionRepository) -> None:
        self._peers, self._submissions = peers, submissions
        self._last_fetched: dict[str, Submission] = {}  # only their RATING_FIELDS

    async def leaderboard(self, request: GetLeaderboardRequest) -> Leaderboard:
        index = await self._submissions.index()
        request.anchor = index.id_of(request.anchor)
        with _explaining_labels(index, request.anchor):
            board = await self._rate(RateRequest(request=request), index)
        leaderboard.complete(board, index)
        return board

    async def compare(self, request: CompareRequest, alpha: float = 0) -> Comparison:
        """`alpha` is the chance of a verdict between equal models, if it is not to be the usual 5%."""
        index = await self._submissions.index()
        request.first, request.second = index.id_of(request.first), index.id_of(request.second)
        known = [index.contender(name) for name in (request.first, request.second) if name in index.submissions]
        if len(known) < 2:
            known += index.submissions  # lets the scorer suggest the name that was meant
        with _explaining_labels(index, request.first, request.second), translating_rpc_errors():
            return await self._peers.scorer.Weigh(
                WeighRequest(request=request, twins=index.twins, known=known, alpha=alpha)
            )

    async def with_ratings(self, *submissions: Submission) -> list[Submission]:
        """Adds the current ratings, or while the scorer is unavailable, the ones that this gateway last fetched."""
        with contextlib.suppress(GreenroomError):
            if submissions:
                self._last_fetched |= await self._fetch([submission.submission_id for submission in submissions])
        return [*map(self.with_cached_ratings, submissions)]

    def with_cached_ratings(self, submission: Submission) -> Submission:
        if (figures := self._last_fetched.get(submission.submission_id)) is None:
            return submission
        rated = copy.deepcopy(submission)
        for field in RATING_FIELDS:
            rated.ClearField(field)  # type: ignore[arg-type]
        rated.MergeFrom(figures)
        return rated

    async def _fetch(self, submission_ids: list[str]) -> dict[str, Submission]:
        index = await self._submissions.index()
        contenders = {submission_id: index.contender(submission_id) for submission_id in submission_ids}
        board = await self._rate(RateRequest(names=contenders.values()), index, TIMEOUT_SECONDS)
        ratings = collections.defaultdict[str, list[Rating]](list)
        for source in board.sources:
            for row in board.rows if source.judge == board.judge else source.rows:
                rating = Rating(judge=source.judge, rating=field_or_none(row, "rating"), win_ratio=row.win_ratio)
                rating.num_battles, rating.num_wins = row.num_battles, row.num_wins
                ratings[row.name].append(rating)
        return {submission_id: _figures(ratings[name]) for submission_id, name in contenders.items()}

    async def _rate(self, request: RateRequest, index: SubmissionIndex, timeout: float | None = None) -> Leaderboard:
        """The map of twins can be large, so it is sent only if the scorer does not know its hash."""
        request.twins_hash = index.twins_hash
        with contextlib.suppress(Aborted), translating_rpc_errors():
            return await self._peers.scorer.Rate(request, timeout=timeout)
        request.twins.update(index.twins)
        with translating_rpc_errors():
            return await self._peers.scorer.Rate(request, timeout=timeout)


@contextlib.contextmanager
def _explaining_labels(index: SubmissionIndex, *names: str) -> Iterator[None]:
    """The scorer does not know model names, so its NotFound gets a hint if one of `names` is one."""
    try:
        yield
    except NotFound as error:
        raise NotFound("; ".join([str(error), *filter(None, map(index.label_hint, names))])) from None


def _figures(ratings: list[Rating]) -> Submission:
    if not ratings:
        return Submission()
    first = ratings[0]
    return Submission(
        num_battles=first.num_battles,
        num_wins=first.num_wins,
        win_ratio=first.win_ratio,
        celo_rating=field_or_none(first, "rating"),
        rated_by=first.judge,
        ratings=ratings,
    )
