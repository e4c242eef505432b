"""Plays battles that a judge votes on. A battle is named by its content, so a repeated run plays only new ones."""

import asyncio
import collections
import itertools
import random
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import NamedTuple

from greenroom.core.aio.tasks import gather_or_cancel
from greenroom.core.errors import OUTAGES, GreenroomError, WrongState
from greenroom.core.names import BattleName, fingerprint
from greenroom.core.progress import Report
from greenroom.core.sequences import batched
from greenroom.rpc.peers import Peers
from greenroom.v1.arena_pb2 import Battle, Side
from greenroom.v1.gateway_pb2 import ArenaRun
from greenroom.v1.generation_pb2 import Conversation
from greenroom.v1.scorer_pb2 import BattleNames, JudgeBattlesRequest

CONCURRENT_CHATS, CONVERSATIONS_PER_BATCH = 4, 16
MAX_CONTENDERS = 4  # that answer one conversation. Every pair of them battles
NAMES_PER_REQUEST = 5000
MAX_STORED_TURNS = 200


class Match(NamedTuple):
    """One conversation, and the battles on it."""

    conversation: Conversation
    conversation_id: str
    pairs: dict[str, tuple[str, str]]  # the contenders, by the battle's name


class JudgedRun:
    def __init__(
        self, peers: Peers, answer: Callable[[str, Conversation], Awaitable[Side]], entrants: dict[str, str], judge: str
    ) -> None:
        """`entrants` has the submission that answers for each contender."""
        self._peers, self._answer, self._entrants, self._judge = peers, answer, entrants, judge
        self._run = ArenaRun(submissions=entrants.values())
        self._unavailable: set[str] = set()  # contenders that are down, hung or rate-limited, and so are skipped

    async def play(self, conversations: Sequence[Conversation], report: Report) -> ArenaRun:
        run = self._run
        report("loading the judge", 0, 0)
        run.judge = (await self._peers.scorer.JudgeBattles(JudgeBattlesRequest(judge=self._judge))).judge
        matches = await asyncio.to_thread(list, _matches(conversations, [*self._entrants], run.judge))
        unplayed = await self._unplayed(matches)
        total = sum(len(match.pairs) for match in matches)
        run.conversations = len(conversations)
        run.num_battles = run.already_played = total - sum(len(match.pairs) for match in unplayed)
        for batch in batched(unplayed, CONVERSATIONS_PER_BATCH):
            report("battles", run.num_battles, total)
            request = JudgeBattlesRequest(battles=await self._battles(batch), judge=self._judge)
            judged = await self._peers.scorer.JudgeBattles(request)
            run.num_battles, run.problem = run.num_battles + judged.votes, run.problem or judged.problem
            if not judged.votes:
                break
        if not run.num_battles:
            raise WrongState(f"no battle could be played: {run.problem}")
        run.failed = total - run.num_battles
        return run

    async def _unplayed(self, matches: list[Match]) -> list[Match]:
        played: set[str] = set()
        for names in batched([name for match in matches for name in match.pairs], NAMES_PER_REQUEST):
            played.update((await self._peers.scorer.FindBattles(BattleNames(names=names))).names)
        left = [match._replace(pairs={n: p for n, p in match.pairs.items() if n not in played}) for match in matches]
        return [match for match in left if match.pairs]

    async def _battles(self, matches: Sequence[Match]) -> list[Battle]:
        """Asks one model at a time, so that each is loaded only once. Battles that lack a reply are left out."""
        sides: list[dict[str, Side]] = [{} for _ in matches]

        async def answer(contender: str, index: int) -> None:
            try:
                sides[index][contender] = await self._answer(self._entrants[contender], matches[index].conversation)
            except GreenroomError as error:
                self._run.problem = self._run.problem or f"{self._entrants[contender]}: {error}"
                self._unavailable.update([contender] if isinstance(error, OUTAGES) else [])

        for contender in self._entrants:
            assigned = [i for i, match in enumerate(matches) if any(contender in p for p in match.pairs.values())]
            for indices in batched(assigned, CONCURRENT_CHATS):
                if contender not in self._unavailable:
                    await gather_or_cancel(answer(contender, index) for index in indices)
        return [
            battle_of(match.conversation, match.conversation_id, random.sample([replies[a], replies[b]], 2), name)
            for match, replies in zip(matches, sides, strict=True)
            for name, (a, b) in match.pairs.items()
            if a in replies and b in replies
        ]


def battle_of(conversation: Conversation, conversation_id: str, sides: Sequence[Side], name: str = "") -> Battle:
    left, right = sides
    battle = Battle(name=name, conversation=conversation, conversation_id=conversation_id, left=left, right=right)
    del battle.conversation.chat_history[:-MAX_STORED_TURNS]
    return battle


def _matches(conversations: Sequence[Conversation], contenders: list[str], judge: str) -> Iterator[Match]:
    """Contenders are drawn by a hash, so every run draws the same, and a new model displaces at most one of them."""
    seen = collections.Counter[str]()  # a file may hold a conversation twice
    for conversation in conversations:
        conversation_id = fingerprint(conversation.SerializeToString(deterministic=True))[:32]
        seen[conversation_id] += 1
        draw = {name: fingerprint(conversation_id, seen[conversation_id], name) for name in contenders}
        pairs = itertools.combinations(sorted(contenders, key=draw.__getitem__)[:MAX_CONTENDERS], 2)
        by_name = {str(BattleName(fingerprint(judge, draw[a], draw[b])[:32])): (a, b) for a, b in pairs}
        yield Match(conversation, conversation_id, by_name)
