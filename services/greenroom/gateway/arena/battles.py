"""Battles between deployed submissions: for people to vote on, and for a judge."""

import contextlib
import random
from collections.abc import Sequence

from greenroom.core.aio.tasks import together
from greenroom.core.errors import BadInput, GreenroomError, WrongState
from greenroom.core.progress import Report
from greenroom.gateway.arena.judged_run import JudgedRun, battle_of
from greenroom.gateway.arena.ratings import Ratings
from greenroom.gateway.chat_router import ChatRouter
from greenroom.gateway.submissions.index import Contenders
from greenroom.gateway.submissions.states import require
from greenroom.prompts import samples
from greenroom.prompts.replies import chosen
from greenroom.rpc.server import Host
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.arena_pb2 import Battle, GetLeaderboardRequest, Leaderboard, Side
from greenroom.v1.generation_pb2 import Candidate, Conversation, Reply
from greenroom.v1.scorer_pb2 import PickPairRequest
from greenroom.v1.submission_pb2 import Submission

UNSURE_POINTS = 800  # in place of an interval


class Arena:
    def __init__(self, host: Host, chats: ChatRouter, ratings: Ratings) -> None:
        self._settings, self._peers, self._chats, self._ratings = host.settings, host.peers, chats, ratings

    async def battle(self, request: pb.CreateBattleRequest) -> Battle:
        """With the names withheld. If either reply fails, there is no battle."""
        roster = await self._ratings.roster()
        pair = await self._pick(self._fighters(roster, request.submissions), roster)
        sides = await together(self._side(name, request.conversation) for name in pair)
        battle = await self._peers.scorer.OpenBattle(battle_of(request.conversation, request.conversation_id, sides))
        return Battle(
            name=battle.name,
            conversation_id=request.conversation_id,
            left=Side(text=battle.left.text),
            right=Side(text=battle.right.text),
            create_time=battle.create_time,
        )

    async def chat(self, request: pb.CreateBattleRequest) -> pb.ArenaChatResponse:
        roster = await self._ratings.roster()
        fighters = self._fighters(roster, request.submissions, least=1)
        if len(fighters) > 1 and random.random() < self._settings.battle_share:
            with contextlib.suppress(GreenroomError):  # a challenger that fails must not cost the user an answer
                return pb.ArenaChatResponse(battle=await self.battle(request))
        board = await self._ratings.leaderboard(GetLeaderboardRequest(), roster)
        name = fighters[max((row for row in board.rows if row.name in fighters), key=_standing).name]
        return pb.ArenaChatResponse(reply=await self._reply(name, request.conversation), submission_id=name)

    async def run(self, request: pb.RunArenaRequest, report: Report) -> pb.ArenaRun:
        conversations = ([*request.conversations] or samples.small_talk())[: request.limit or None]
        fighters = self._fighters(await self._ratings.roster(), request.submissions)
        return await JudgedRun(self._peers, self._side, fighters, request.judge).play(conversations, report)

    async def _pick(self, fighters: dict[str, str], roster: Contenders) -> list[str]:
        pair = await self._peers.scorer.PickPair(PickPairRequest(candidates=fighters, twins=roster.twins))
        return [fighters[pair.left], fighters[pair.right]]

    def _fighters(self, roster: Contenders, named: Sequence[str], least: int = 2) -> dict[str, str]:
        """The submission that answers for each contender."""
        floor = self._settings.family_friendly_floor
        fighters = {name: record.submission_id for name, record in roster.fighters(floor).items()}
        ids = {roster.contender(name): roster.id_of(name) for name in named}
        for contender, submission_id in ids.items():
            require(roster.cases[submission_id], "in the arena", Submission.STATUS_DEPLOYED)
            if contender not in fighters:
                raise WrongState(f"{submission_id} has no family-friendly score of at least the floor, {floor}")
        if named and len(ids) < least:
            raise BadInput(
                "name two submissions that differ in their weights or settings; equal ones share their votes"
            )
        if len(fighters) < least:
            limit = "" if floor is None else f" and a family-friendly score of at least {floor}"
            raise WrongState(f"the arena needs {least} deployed submissions with different weights or settings{limit}")
        return ids or fighters

    async def _reply(self, name: str, conversation: Conversation) -> Reply:
        request = await self._chats.settings(name)
        request.conversation.CopyFrom(conversation)
        return await self._chats.predict(request)

    async def _side(self, name: str, conversation: Conversation) -> Side:
        reply = await self._reply(name, conversation)
        best, text = chosen(reply), reply.model_output.strip()
        is_cut = best.finish_reason == Candidate.FINISH_REASON_LENGTH
        return Side(text=text, submission_id=name, length=len(text), cut_off=is_cut)


def _standing(row: Leaderboard.Row) -> tuple[bool, int, float]:
    """By what a model is sure to be worth, so that one lucky vote does not win all the traffic."""
    return row.HasField("rating"), -row.group, row.lower if row.HasField("lower") else row.rating - UNSURE_POINTS
