"""Battles between deployed submissions: for people to vote on, and for a judge."""

import contextlib
import itertools
import random
from collections.abc import Sequence

from greenroom.core.chores import together
from greenroom.core.errors import BadInput, GreenroomError, WrongState
from greenroom.core.names import fingerprint
from greenroom.core.reports import Report
from greenroom.core.sequences import batched
from greenroom.gateway.chat import Chats
from greenroom.gateway.ratings import Ratings
from greenroom.gateway.roster import Roster
from greenroom.gateway.states import require
from greenroom.prompts import samples
from greenroom.rpc.server import Host
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.arena_pb2 import Battle, GetLeaderboardRequest, Leaderboard, Side
from greenroom.v1.generation_pb2 import Candidate, Conversation, Reply
from greenroom.v1.scorer_pb2 import JudgeBattlesRequest, PickPairRequest
from greenroom.v1.submission_pb2 import Submission

AT_ONCE, ROUND = 4, 16  # conversations
MOST_AT_A_TABLE = 4  # so many models answer one conversation in a judged run, and every pair of them battles
KEPT_TURNS = 200
UNSURE_POINTS = 800  # in place of an interval


class Arena:
    def __init__(self, host: Host, chats: Chats, ratings: Ratings) -> None:
        self._settings, self._peers, self._chats, self._ratings = host.settings, host.peers, chats, ratings

    async def battle(self, request: pb.CreateBattleRequest) -> Battle:
        """With the names withheld. If either reply fails, there is no battle."""
        roster = await self._ratings.roster()
        pair = await self._pick(self._fighters(roster, request.submissions), roster)
        sides = await together(self._side(name, request.conversation) for name in pair)
        battle = await self._peers.scorer.OpenBattle(_battle(request.conversation, request.conversation_id, sides))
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
        roster, conversations = await self._ratings.roster(), [*request.conversations] or samples.small_talk()
        fighters, conversations = self._fighters(roster, request.submissions), conversations[: request.limit or None]
        report("loading the judge", 0, 0)
        judge = (await self._peers.scorer.JudgeBattles(JudgeBattlesRequest(judge=request.judge))).judge
        run = pb.ArenaRun(judge=judge, submissions=fighters.values(), conversations=len(conversations))
        for number, some in enumerate(batched(conversations, ROUND)):
            report("battles", number * ROUND, len(conversations))
            tables = [random.sample([*run.submissions], min(len(fighters), MOST_AT_A_TABLE)) for _ in some]
            battles = await self._play(some, tables, run)
            judged = await self._peers.scorer.JudgeBattles(JudgeBattlesRequest(battles=battles, judge=request.judge))
            run.num_battles += judged.votes
            run.failed += sum(len(table) * (len(table) - 1) // 2 for table in tables) - judged.votes
            run.problem = run.problem or judged.problem
            if not run.num_battles:
                raise WrongState(f"no battle could be played: {run.problem}")
        return run

    async def _play(
        self, conversations: Sequence[Conversation], tables: list[list[str]], run: pb.ArenaRun
    ) -> list[Battle]:
        """One model at a time, so that each is loaded at most once."""
        sides: list[list[Side]] = [[] for _ in conversations]

        async def answer(name: str, index: int) -> None:
            try:
                sides[index].append(await self._side(name, conversations[index]))
            except GreenroomError as error:
                run.problem = run.problem or f"{name}: {error}"

        for name in run.submissions:
            for indices in batched([index for index, table in enumerate(tables) if name in table], AT_ONCE):
                await together(answer(name, index) for index in indices)
        return [
            _battle(
                conversation,
                fingerprint(conversation.SerializeToString(deterministic=True))[:32],
                random.sample(pair, 2),
            )
            for conversation, own in zip(conversations, sides, strict=True)
            for pair in itertools.combinations(own, 2)
        ]

    async def _pick(self, fighters: dict[str, str], roster: Roster) -> list[str]:
        pair = await self._peers.scorer.PickPair(PickPairRequest(candidates=fighters, twins=roster.twins))
        return [fighters[pair.left], fighters[pair.right]]

    def _fighters(self, roster: Roster, named: Sequence[str], least: int = 2) -> dict[str, str]:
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
        best, text = max(reply.candidates, key=lambda candidate: candidate.reward), reply.model_output.strip()
        is_cut = best.finish_reason == Candidate.FINISH_REASON_LENGTH
        return Side(text=text, submission_id=name, length=len(text), cut_off=is_cut)


def _standing(row: Leaderboard.Row) -> tuple[bool, int, float]:
    """By what a model is sure to be worth, so that one lucky vote does not win all the traffic."""
    return row.HasField("rating"), -row.group, row.lower if row.HasField("lower") else row.rating - UNSURE_POINTS


def _battle(conversation: Conversation, conversation_id: str, sides: Sequence[Side]) -> Battle:
    battle = Battle(conversation=conversation, conversation_id=conversation_id, left=sides[0], right=sides[1])
    del battle.conversation.chat_history[:-KEPT_TURNS]
    return battle
