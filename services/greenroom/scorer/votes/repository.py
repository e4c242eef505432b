"""Where battles and their votes are stored and looked up."""

import collections
import time
import uuid
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from greenroom.core.aio.batcher import Batcher
from greenroom.core.db.database import Database
from greenroom.core.errors import AlreadyExists, Exhausted, NotFound
from greenroom.core.io.proto_json import field_or_none
from greenroom.core.names import BattleName, fingerprint
from greenroom.prompts.dialogue import Dialogue
from greenroom.scorer.tables import battles, votes
from greenroom.scorer.votes.outcomes import SCORES, WINNERS, with_on_left
from greenroom.v1.arena_pb2 import Battle, CastVoteRequest, Side

OPEN_SECONDS = 7 * 24 * 3600
BATTLES_BY_ID = sa.select(battles.c.battle_id, battles.c.document).where(battles.c.battle_id.in_(sa.bindparam("ids")))
RECENT_VOTE_COUNTS = (
    sa.select(votes.c.voter, sa.func.count())
    .where(votes.c.voter.in_(sa.bindparam("voters")), votes.c.cast_time > sa.bindparam("since"))
    .group_by(votes.c.voter)
)
UPDATE_BATTLE = battles.update().where(battles.c.battle_id == sa.bindparam("id"))
WITH_REPLIES = sa.select(votes, battles.c.document).join_from(votes, battles, votes.c.battle_id == battles.c.battle_id)
ALL_VOTES = sa.select(votes, battles.c.document).outerjoin(battles, votes.c.battle_id == battles.c.battle_id)


class VoteRepository:
    def __init__(self, database: Database, votes_per_minute: int) -> None:
        self._database, self._votes_per_minute = database, votes_per_minute
        self._batcher: Batcher[CastVoteRequest, Battle] = Batcher(
            lambda requests: database.write(lambda connection: self._cast_all(connection, requests))
        )

    async def open_battle(self, battle: Battle) -> Battle:
        battle.name = BattleName(uuid.uuid4().hex)
        battle.create_time.GetCurrentTime()
        row = _battle_row(battle) | {"expire_time": time.time() + OPEN_SECONDS}
        await self._database.write(lambda connection: connection.execute(battles.insert().values(row)))
        return battle

    async def cast_vote(self, vote: CastVoteRequest) -> Battle:
        return await self._batcher.do(vote)

    def _cast_all(self, connection: sa.Connection, requests: list[CastVoteRequest]) -> list[Battle | Exception]:
        """Stores concurrent votes together, since a transaction costs far more than a row. Each can fail alone."""
        ids, now = [BattleName(vote.name).id for vote in requests], time.time()
        stored = dict(iter(connection.execute(BATTLES_BY_ID, {"ids": ids})))
        parameters = {"voters": [vote.voter for vote in requests], "since": now - 60}
        recent = collections.Counter(dict(iter(connection.execute(RECENT_VOTE_COUNTS, parameters))))
        outcomes, decided = list[Battle | Exception](), list[Battle]()
        for vote, battle in zip(requests, map(stored.get, ids), strict=True):
            if battle is None:
                outcomes.append(NotFound(f"there is no {vote.name}; a battle without a vote is kept for 7 days"))
            elif battle.winner:
                is_repeat = (battle.winner, battle.voter) == (vote.winner, vote.voter)
                outcomes.append(battle if is_repeat else AlreadyExists(f"{vote.name} already has another vote"))
            elif recent[vote.voter] >= self._votes_per_minute:
                outcomes.append(Exhausted(f"a voter may cast {self._votes_per_minute} votes a minute; try again later"))
            else:
                battle.winner, battle.voter = vote.winner, vote.voter
                battle.conversation_id = battle.conversation_id or _conversation_id(battle)
                recent[vote.voter] += 1
                outcomes.append(battle)
                decided.append(battle)
        if decided:
            connection.execute(UPDATE_BATTLE, [row | {"id": row["battle_id"]} for row in map(_battle_row, decided)])
            connection.execute(votes.insert(), [vote_row(battle) | {"cast_time": now} for battle in decided])
        return outcomes

    async def add_judged(self, decided: Sequence[Battle]) -> int:
        """Stores battles with a judge's votes. Returns how many were new."""

        def write(connection: sa.Connection) -> int:
            known = _decided(connection, [battle.name for battle in decided])
            if new := [battle for battle in decided if battle.name not in known]:
                connection.execute(votes.insert(), [*map(vote_row, new)])
                connection.execute(battles.insert(), [*map(_battle_row, new)])
            return len(new)

        return await self._database.write(write)

    async def decided_names(self, names: Sequence[str]) -> set[str]:
        """The names, among `names`, of the battles that have a vote."""
        return await self._database.read(lambda connection: _decided(connection, names))

    async def page(self, judge: str, after: int, count: int) -> list[tuple[int, Battle]]:
        """One source's votes with their numbers, oldest first, from the one that follows the number `after`."""
        query = ALL_VOTES.where(votes.c.judge == judge, votes.c.number > min(after, 2**31 - 1))
        query = query.order_by(votes.c.number).limit(count)
        return await self._database.read(lambda c: [(row.number, _to_battle(row)) for row in c.execute(query)])

    async def between(self, judge: str, first: Collection[str], second: Collection[str], count: int) -> list[Battle]:
        """The latest battles of two sets of models that have their replies, with `first` on the left."""
        pairings = [votes.c.left.in_(a) & votes.c.right.in_(b) for a, b in ((first, second), (second, first))]
        query = WITH_REPLIES.where(votes.c.judge == judge, sa.or_(*pairings))
        query = query.order_by(votes.c.number.desc()).limit(count)
        found = await self._database.read(lambda connection: [*map(_to_battle, connection.execute(query))])
        return [with_on_left(battle, first) for battle in found]

    async def delete_expired_battles(self) -> None:
        await self._database.write(lambda c: c.execute(battles.delete().where(battles.c.expire_time < time.time())))


def _conversation_id(battle: Battle) -> str:
    """An id that stays the same as a conversation grows: a hash of its voter and all up to the user's first message."""
    dialogue = Dialogue.of(battle.conversation, str)
    first = next((line.message for line in dialogue.lines if line.from_user), "")
    persona = dialogue.bot_name, dialogue.user_name, dialogue.memory, dialogue.prompt
    return fingerprint(battle.voter, *persona, first)[:32]


def _decided(connection: sa.Connection, names: Sequence[str]) -> set[str]:
    by_id = {BattleName(name).id: name for name in names}
    query = sa.select(votes.c.battle_id).where(votes.c.battle_id.in_([*by_id]))
    return {by_id[battle_id] for battle_id in connection.scalars(query)}


def _battle_row(battle: Battle) -> dict[str, Any]:
    return {"battle_id": BattleName(battle.name).id, "expire_time": None, "document": battle}


def vote_row(battle: Battle) -> dict[str, Any]:
    return {
        "battle_id": BattleName(battle.name).id,
        "judge": battle.judge,
        "voter": battle.voter,
        "left": battle.left.submission_id,
        "right": battle.right.submission_id,
        "score": SCORES[battle.winner],
        "conversation": battle.conversation_id,
        "left_length": field_or_none(battle.left, "length"),
        "right_length": field_or_none(battle.right, "length"),
    }


def _to_battle(row: sa.Row[Any]) -> Battle:
    if isinstance(row.document, Battle):
        return row.document
    return Battle(
        name=f"battles/{row.battle_id}",
        conversation_id=row.conversation,
        left=Side(submission_id=row.left, length=row.left_length),
        right=Side(submission_id=row.right, length=row.right_length),
        winner=WINNERS[row.score],
        voter=row.voter,
        judge=row.judge,
    )
