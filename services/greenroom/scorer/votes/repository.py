"""Storing battles and their votes."""

import collections
import time
import uuid
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa
from google.protobuf import json_format

from greenroom.core.aio.batcher import Batcher
from greenroom.core.db.database import Database
from greenroom.core.errors import AlreadyExists, Exhausted, NotFound
from greenroom.core.io.proto_json import given
from greenroom.core.names import fingerprint, resource_id
from greenroom.prompts.script import Script
from greenroom.scorer.tables import battles, votes
from greenroom.scorer.votes.outcomes import SCORES, WINNERS, facing
from greenroom.v1.arena_pb2 import Battle, CastVoteRequest, Side

OPEN_SECONDS = 7 * 24 * 3600
BY_IDS = sa.select(battles.c.battle_id, battles.c.document).where(battles.c.battle_id.in_(sa.bindparam("ids")))
RECENT = (
    sa.select(votes.c.voter, sa.func.count())
    .where(votes.c.voter.in_(sa.bindparam("voters")), votes.c.cast_time > sa.bindparam("since"))
    .group_by(votes.c.voter)
)
DECIDE = battles.update().where(battles.c.battle_id == sa.bindparam("id"))
WITH_REPLIES = sa.select(votes, battles.c.document).join_from(votes, battles, votes.c.battle_id == battles.c.battle_id)


class VoteRepository:
    def __init__(self, database: Database, votes_per_minute: int) -> None:
        self._database, self._votes_per_minute = database, votes_per_minute
        self._casting: Batcher[CastVoteRequest, Battle] = Batcher(
            lambda ballots: database.write(lambda connection: self._cast_all(connection, ballots))
        )

    async def open(self, battle: Battle) -> Battle:
        row = _battle_row(_named(battle)) | {"expire_time": time.time() + OPEN_SECONDS}
        await self._database.write(lambda connection: connection.execute(battles.insert().values(row)))
        return battle

    async def cast(self, vote: CastVoteRequest) -> Battle:
        return await self._casting.do(vote)

    def _cast_all(self, connection: sa.Connection, ballots: list[CastVoteRequest]) -> list[Battle | Exception]:
        """One transaction costs far more than one more row in it."""
        ids, now = [resource_id(vote.name, "battles") for vote in ballots], time.time()
        stored = {key: json_format.Parse(text, Battle()) for key, text in connection.execute(BY_IDS, {"ids": ids})}
        asked = {"voters": [vote.voter for vote in ballots], "since": now - 60}
        recent = collections.Counter(dict(iter(connection.execute(RECENT, asked))))
        outcomes, decided = list[Battle | Exception](), list[Battle]()
        for vote, battle in zip(ballots, map(stored.get, ids), strict=True):
            if battle is None:
                outcomes.append(NotFound(f"there is no {vote.name}; a battle without a vote is kept for 7 days"))
            elif battle.winner:
                is_repeat = (battle.winner, battle.voter) == (vote.winner, vote.voter)
                outcomes.append(battle if is_repeat else AlreadyExists(f"{vote.name} already has another vote"))
            elif recent[vote.voter] >= self._votes_per_minute:
                outcomes.append(Exhausted(f"a voter may cast {self._votes_per_minute} votes a minute; try again later"))
            else:
                battle.winner, battle.voter = vote.winner, vote.voter
                battle.conversation_id = battle.conversation_id or _opening(battle)
                recent[vote.voter] += 1
                outcomes.append(battle)
                decided.append(battle)
        if decided:
            connection.execute(DECIDE, [row | {"id": row["battle_id"]} for row in map(_battle_row, decided)])
            connection.execute(votes.insert(), [vote_row(battle) | {"cast_time": now} for battle in decided])
        return outcomes

    async def add(self, decided: Sequence[Battle]) -> int:
        """Stores battles with a judge's votes. Returns how many were new."""

        def write(connection: sa.Connection) -> int:
            known = _decided(connection, [battle.name for battle in decided])
            if new := [battle for battle in decided if battle.name not in known]:
                connection.execute(votes.insert(), [*map(vote_row, new)])
                connection.execute(battles.insert(), [*map(_battle_row, new)])
            return len(new)

        return await self._database.write(write)

    async def decided(self, names: Sequence[str]) -> set[str]:
        """Those of these battles that have their vote."""
        return await self._database.read(lambda connection: _decided(connection, names))

    async def page(self, judge: str, after: int, count: int) -> list[tuple[int, Battle]]:
        query = sa.select(votes, battles.c.document).outerjoin_from(
            votes, battles, votes.c.battle_id == battles.c.battle_id
        )
        query = (
            query.where(votes.c.judge == judge, votes.c.number > min(after, 2**31 - 1))
            .order_by(votes.c.number)
            .limit(count)
        )
        return await self._database.read(lambda c: [(row.number, _battle(row)) for row in c.execute(query)])

    async def between(self, judge: str, first: Collection[str], second: Collection[str], count: int) -> list[Battle]:
        """The latest whose replies are known, with one of `first` on the left."""
        met = [votes.c.left.in_(a) & votes.c.right.in_(b) for a, b in ((first, second), (second, first))]
        query = WITH_REPLIES.where(votes.c.judge == judge, sa.or_(*met)).order_by(votes.c.number.desc()).limit(count)
        return [facing(b, first) for b in await self._database.read(lambda c: [*map(_battle, c.execute(query))])]

    async def delete_expired_battles(self) -> None:
        await self._database.write(lambda c: c.execute(battles.delete().where(battles.c.expire_time < time.time())))


def _named(battle: Battle) -> Battle:
    battle.name = f"battles/{uuid.uuid4().hex}"
    battle.create_time.GetCurrentTime()
    return battle


def _opening(battle: Battle) -> str:
    """What stays the same as a conversation grows: its voter, and all up to the user's first message."""
    script = Script.of(battle.conversation, str)
    first = next((line.message for line in script.lines if line.from_user), "")
    return fingerprint(battle.voter, script.bot_name, script.user_name, script.memory, script.prompt, first)[:32]


def _decided(connection: sa.Connection, names: Sequence[str]) -> set[str]:
    query = sa.select(votes.c.battle_id).where(votes.c.battle_id.in_([resource_id(n, "battles") for n in names]))
    return {f"battles/{battle_id}" for battle_id in connection.scalars(query)}


def _battle_row(battle: Battle) -> dict[str, Any]:
    document = json_format.MessageToJson(battle, indent=None)
    return {"battle_id": resource_id(battle.name, "battles"), "expire_time": None, "document": document}


def vote_row(battle: Battle) -> dict[str, Any]:
    return {
        "battle_id": resource_id(battle.name, "battles"),
        "judge": battle.judge,
        "voter": battle.voter,
        "left": battle.left.submission_id,
        "right": battle.right.submission_id,
        "score": SCORES[battle.winner],
        "conversation": battle.conversation_id,
        "left_length": given(battle.left, "length"),
        "right_length": given(battle.right, "length"),
    }


def _battle(row: sa.Row[Any]) -> Battle:
    if row.document:
        return json_format.Parse(row.document, Battle())
    return Battle(
        name=f"battles/{row.battle_id}",
        conversation_id=row.conversation,
        left=Side(submission_id=row.left, length=row.left_length),
        right=Side(submission_id=row.right, length=row.right_length),
        winner=WINNERS[row.score],
        voter=row.voter,
        judge=row.judge,
    )
