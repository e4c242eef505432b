"""Plays battles between deployed submissions, for people or for a judge to vote on."""

import contextlib
import random
from collections.abc import Sequence

from greenroom.core.aio.tasks import gather_or_cancel
from greenroom.core.errors import BadInput, GreenroomError, WrongState
from greenroom.core.progress import Report
from greenroom.gateway.arena.judged_run import JudgedRun, battle_of
from greenroom.gateway.arena.ratings import Ratings
from greenroom.gateway.chat_router import ChatRouter
from greenroom.gateway.submissions.index import SubmissionIndex
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.submissions.states import require_status
from greenroom.prompts import samples
from greenroom.prompts.replies import best_candidate
from greenroom.rpc.server import Host
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.arena_pb2 import Battle, GetLeaderboardRequest, Leaderboard, Side
from greenroom.v1.generation_pb2 import Candidate, Conversation
from greenroom.v1.scorer_pb2 import PickPairRequest
from greenroom.v1.submission_pb2 import Submission

DEFAULT_MARGIN = 800  # rating points, for a row that has no confidence interval


class Arena:
    def __init__(self, host: Host, submissions: SubmissionRepository, chats: ChatRouter, ratings: Ratings) -> None:
        self._settings, self._peers = host.settings, host.peers
        self._submissions, self._chats, self._ratings = submissions, chats, ratings

    async def battle(self, request: pb.CreateBattleRequest) -> Battle:
        """Returns two replies without their authors. If either reply fails, no battle is stored."""
        index = await self._submissions.index()
        entrants = self._entrants(index, request.submissions)
        pair = await self._peers.scorer.PickPair(PickPairRequest(candidates=entrants, twins=index.twins))
        sides = await gather_or_cancel(
            self._side(entrants[name], request.conversation) for name in (pair.left, pair.right)
        )
        battle = await self._peers.scorer.OpenBattle(battle_of(request.conversation, request.conversation_id, sides))
        return Battle(
            name=battle.name,
            conversation_id=request.conversation_id,
            left=Side(text=battle.left.text),
            right=Side(text=battle.right.text),
            create_time=battle.create_time,
        )

    async def chat(self, request: pb.CreateBattleRequest) -> pb.ArenaChatResponse:
        """Answers with the best-rated submission, or for a share of the calls, with a battle."""
        entrants = self._entrants(await self._submissions.index(), request.submissions, minimum=1)
        if len(entrants) > 1 and random.random() < self._settings.battle_share:
            with contextlib.suppress(GreenroomError):  # the user still gets an answer if the battle fails
                return pb.ArenaChatResponse(battle=await self.battle(request))
        board = await self._ratings.leaderboard(GetLeaderboardRequest())
        best = entrants[max((row for row in board.rows if row.name in entrants), key=_lower_bound).name]
        return pb.ArenaChatResponse(reply=await self._chats.chat(best, request.conversation), submission_id=best)

    async def run(self, request: pb.RunArenaRequest, report: Report) -> pb.ArenaRun:
        conversations = ([*request.conversations] or samples.small_talk())[: request.limit or None]
        entrants = self._entrants(await self._submissions.index(), request.submissions)
        return await JudgedRun(self._peers, self._side, entrants, request.judge).play(conversations, report)

    def _entrants(self, index: SubmissionIndex, names: Sequence[str], minimum: int = 2) -> dict[str, str]:
        """The id of the submission that answers for each contender: for those named, or else for all eligible ones."""
        floor = self._settings.family_friendly_floor
        eligible = {contender: entry.submission_id for contender, entry in index.eligible(floor).items()}
        named = {index.contender(name): index.id_of(name) for name in names}
        for contender, submission_id in named.items():
            require_status(index.submissions[submission_id], "in the arena", Submission.STATUS_DEPLOYED)
            if contender not in eligible:
                raise WrongState(f"{submission_id} has no family-friendly score of at least the floor, {floor}")
        if names and len(named) < minimum:
            raise BadInput(
                "name two submissions that differ in their weights or settings; equal ones share their votes"
            )
        if len(eligible) < minimum:
            limit = "" if floor is None else f" and a family-friendly score of at least {floor}"
            raise WrongState(
                f"the arena needs {minimum} deployed submissions with different weights or settings{limit}"
            )
        return named or eligible

    async def _side(self, submission_id: str, conversation: Conversation) -> Side:
        reply = await self._chats.chat(submission_id, conversation)
        text, is_cut = reply.model_output.strip(), best_candidate(reply).finish_reason == Candidate.FINISH_REASON_LENGTH
        return Side(text=text, submission_id=submission_id, length=len(text), cut_off=is_cut)


def _lower_bound(row: Leaderboard.Row) -> tuple[bool, int, float]:
    """Sorts by the rating's lower confidence bound, so that one lucky vote does not win all the traffic."""
    return row.HasField("rating"), -row.group, row.lower if row.HasField("lower") else row.rating - DEFAULT_MARGIN
