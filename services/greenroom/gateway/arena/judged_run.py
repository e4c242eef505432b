"""Battles that a judge votes on. Each is named by its content, so a run that is repeated plays only what is missing."""

import asyncio
import collections
import itertools
import random
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import NamedTuple

from greenroom.core.aio.tasks import together
from greenroom.core.errors import OUTAGES, GreenroomError, WrongState
from greenroom.core.names import fingerprint
from greenroom.core.progress import Report
from greenroom.core.sequences import batched
from greenroom.rpc.peers import Peers
from greenroom.v1.arena_pb2 import Battle, Side
from greenroom.v1.gateway_pb2 import ArenaRun
from greenroom.v1.generation_pb2 import Conversation
from greenroom.v1.scorer_pb2 import BattleNames, JudgeBattlesRequest

AT_ONCE, ROUND = 4, 16  # conversations
MOST_AT_A_TABLE = 4  # so many models answer one conversation, and every pair of them battles
NAMES_AT_ONCE = 5000
KEPT_TURNS = 200


class Table(NamedTuple):
    """One conversation, and the battles on it."""

    conversation: Conversation
    conversation_id: str
    pairs: dict[str, tuple[str, str]]  # the contenders, by the battle's name


class JudgedRun:
    def __init__(
        self, peers: Peers, answer: Callable[[str, Conversation], Awaitable[Side]], fighters: dict[str, str], judge: str
    ) -> None:
        """`fighters` has the submission that answers for each contender."""
        self._peers, self._answer, self._fighters, self._judge = peers, answer, fighters, judge
        self._run = ArenaRun(submissions=fighters.values())
        self._away: set[str] = set()  # those that are down, hung or rate-limited, and are not waited for again

    async def play(self, conversations: Sequence[Conversation], report: Report) -> ArenaRun:
        run = self._run
        report("loading the judge", 0, 0)
        run.judge = (await self._peers.scorer.JudgeBattles(JudgeBattlesRequest(judge=self._judge))).judge
        tables = await asyncio.to_thread(list, _tables(conversations, [*self._fighters], run.judge))
        due = await self._unplayed(tables)
        total = sum(len(table.pairs) for table in tables)
        run.conversations = len(conversations)
        run.num_battles = run.already_played = total - sum(len(table.pairs) for table in due)
        for some in batched(due, ROUND):
            report("battles", run.num_battles, total)
            request = JudgeBattlesRequest(battles=await self._battles(some), judge=self._judge)
            judged = await self._peers.scorer.JudgeBattles(request)
            run.num_battles, run.problem = run.num_battles + judged.votes, run.problem or judged.problem
            if not judged.votes:
                break
        if not run.num_battles:
            raise WrongState(f"no battle could be played: {run.problem}")
        run.failed = total - run.num_battles
        return run

    async def _unplayed(self, tables: list[Table]) -> list[Table]:
        played: set[str] = set()
        for names in batched([name for table in tables for name in table.pairs], NAMES_AT_ONCE):
            played.update((await self._peers.scorer.FindBattles(BattleNames(names=names))).names)
        left = [table._replace(pairs={n: p for n, p in table.pairs.items() if n not in played}) for table in tables]
        return [table for table in left if table.pairs]

    async def _battles(self, tables: Sequence[Table]) -> list[Battle]:
        """One model at a time, so that each is loaded at most once. A reply that fails leaves its battles out."""
        sides: list[dict[str, Side]] = [{} for _ in tables]

        async def answer(contender: str, index: int) -> None:
            try:
                sides[index][contender] = await self._answer(self._fighters[contender], tables[index].conversation)
            except GreenroomError as error:
                self._run.problem = self._run.problem or f"{self._fighters[contender]}: {error}"
                self._away.update([contender] if isinstance(error, OUTAGES) else [])

        for contender in self._fighters:
            own = [index for index, table in enumerate(tables) if any(contender in p for p in table.pairs.values())]
            for indices in batched(own, AT_ONCE):
                if contender not in self._away:
                    await together(answer(contender, index) for index in indices)
        return [
            battle_of(table.conversation, table.conversation_id, random.sample([own[a], own[b]], 2), name)
            for table, own in zip(tables, sides, strict=True)
            for name, (a, b) in table.pairs.items()
            if a in own and b in own
        ]


def battle_of(conversation: Conversation, conversation_id: str, sides: Sequence[Side], name: str = "") -> Battle:
    battle = Battle(
        name=name, conversation=conversation, conversation_id=conversation_id, left=sides[0], right=sides[1]
    )
    del battle.conversation.chat_history[:-KEPT_TURNS]
    return battle


def _tables(conversations: Sequence[Conversation], contenders: list[str], judge: str) -> Iterator[Table]:
    """Seats are drawn by a hash, so they are the same in every run, and a new model takes at most one at each table."""
    seen = collections.Counter[str]()  # a file may hold a conversation twice
    for conversation in conversations:
        own = fingerprint(conversation.SerializeToString(deterministic=True))[:32]
        seen[own] += 1
        draw = {name: fingerprint(own, seen[own], name) for name in contenders}
        pairs = itertools.combinations(sorted(contenders, key=draw.__getitem__)[:MOST_AT_A_TABLE], 2)
        yield Table(
            conversation, own, {f"battles/{fingerprint(judge, draw[a], draw[b])[:32]}": (a, b) for a, b in pairs}
        )
