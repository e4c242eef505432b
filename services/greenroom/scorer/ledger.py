"""Storing battles and their votes."""

import time
import uuid
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa
from google.protobuf import json_format

from greenroom.core.database import Database
from greenroom.core.documents import given
from greenroom.core.errors import AlreadyExists, BadInput, Exhausted, Fault, NotFound, refuse
from greenroom.core.names import fingerprint, resource_id
from greenroom.prompts.script import Script
from greenroom.scorer.outcomes import MAX_MODELS, SCORES, WINNERS, facing
from greenroom.scorer.tables import battles, votes
from greenroom.v1.arena_pb2 import Battle, CastVoteRequest, Side

PEOPLE = "people"
OPEN_SECONDS = 7 * 24 * 3600
WITH_REPLIES = sa.select(votes, battles.c.document).join_from(votes, battles, votes.c.battle_id == battles.c.battle_id)


class Ledger:
    def __init__(self, database: Database, votes_per_minute: int) -> None:
        self._database, self._votes_per_minute = database, votes_per_minute
        self._models: set[str] = set()

    async def open(self, battle: Battle) -> Battle:
        row = _battle_row(named(battle)) | {"expire_time": time.time() + OPEN_SECONDS}
        await self._database.write(lambda connection: connection.execute(battles.insert().values(row)))
        return battle

    async def cast(self, vote: CastVoteRequest) -> Battle:
        def write(connection: sa.Connection) -> Battle:
            key = {"battle_id": resource_id(vote.name, "battles")}
            if not (document := connection.scalar(sa.select(battles.c.document).filter_by(**key))):
                raise NotFound(f"there is no {vote.name}; a battle without a vote is kept for 7 days")
            battle = json_format.Parse(document, Battle())
            if battle.winner and (battle.winner, battle.voter) != (vote.winner, vote.voter):
                raise AlreadyExists(f"{vote.name} already has another vote")
            if not battle.winner:
                recent = votes.c.voter == vote.voter, votes.c.cast_time > time.time() - 60
                if (connection.scalar(sa.select(sa.func.count()).where(*recent)) or 0) >= self._votes_per_minute:
                    raise Exhausted(f"a voter may cast {self._votes_per_minute} votes a minute; try again later")
                battle.winner, battle.voter = vote.winner, vote.voter
                battle.conversation_id = battle.conversation_id or _opening(battle)
                connection.execute(battles.update().filter_by(**key).values(_battle_row(battle)))
                connection.execute(votes.insert().values(_vote_row(battle) | {"cast_time": time.time()}))
            return battle

        return await self._database.write(write)

    async def add(self, decided: Sequence[Battle], imported: bool = False) -> int:
        """Stores battles with their votes, all or none. Returns how many were new."""
        refuse([Fault(f"battles[{i}]", fault) for i, battle in enumerate(decided) if (fault := _fault(battle))])

        def write(connection: sa.Connection) -> int:
            new = {resource_id(battle.name, "battles"): battle for battle in reversed(decided)}
            for table in (votes, battles):
                for known in connection.scalars(sa.select(table.c.battle_id).where(table.c.battle_id.in_(new))).all():
                    new.pop(known, None)
            if ordered := [*reversed(new.values())]:
                self._check_room(
                    connection,
                    {side.submission_id for b in ordered for side in (b.left, b.right)} if imported else set(),
                )
                connection.execute(votes.insert(), [*map(_vote_row, ordered)])
            if with_replies := [_battle_row(battle) for battle in ordered if battle.HasField("conversation")]:
                connection.execute(battles.insert(), with_replies)
            return len(new)

        return await self._database.write(write)

    def _check_room(self, connection: sa.Connection, names: set[str]) -> None:
        """Votes are never removed, so too many models would make them all unratable for good."""
        if not names <= self._models:
            known = {*connection.scalars(sa.union(sa.select(votes.c.left), sa.select(votes.c.right)))}
            if len(known | names) > MAX_MODELS // 2:  # the other half is for submissions yet to come
                raise BadInput(f"these votes would bring the models to {len(known | names)}, over {MAX_MODELS // 2}")
            self._models = known | names

    async def has_votes(self) -> bool:
        return await self._database.read(lambda c: c.scalar(sa.select(votes.c.number).limit(1))) is not None

    async def whose(self, asked: str) -> str:
        """The `judge` column of the votes that a request means."""

        def read(connection: sa.Connection) -> str:
            def any_by(judge: str) -> bool:
                return connection.execute(sa.select(votes.c.number).filter_by(judge=judge).limit(1)).first() is not None

            if asked == PEOPLE or (not asked and any_by("")):
                return ""
            if not asked:
                return connection.scalar(sa.select(votes.c.judge).order_by(votes.c.number.desc()).limit(1)) or ""
            judges = [judge for judge in connection.scalars(sa.select(votes.c.judge).distinct()) if judge]
            if (
                len(found := [j for j in judges if j == asked] or [j for j in judges if j.startswith(f"{asked} (")])
                != 1
            ):
                raise NotFound(f"no one judge called {asked} has voted; use {', '.join([PEOPLE, *judges])}")
            return str(found[0])

        return await self._database.read(read)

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

    async def forget_unvoted(self) -> None:
        await self._database.write(lambda c: c.execute(battles.delete().where(battles.c.expire_time < time.time())))


def named(battle: Battle) -> Battle:
    battle.name = f"battles/{uuid.uuid4().hex}"
    battle.create_time.GetCurrentTime()
    return battle


def _opening(battle: Battle) -> str:
    """What stays the same as a conversation grows: its voter, and all up to the user's first message."""
    script = Script.of(battle.conversation, str)
    first = next((line.message for line in script.lines if line.from_user), "")
    return fingerprint(battle.voter, script.bot_name, script.user_name, script.memory, script.prompt, first)[:32]


def _fault(battle: Battle) -> str | None:
    if not (battle.name.startswith("battles/") and len(battle.name) <= 300 and battle.winner):
        return "needs a name such as battles/1, and a winner"
    return (
        "needs two different models" if len({"", battle.left.submission_id, battle.right.submission_id}) < 3 else None
    )


def _battle_row(battle: Battle) -> dict[str, Any]:
    document = json_format.MessageToJson(battle, indent=None)
    return {"battle_id": resource_id(battle.name, "battles"), "expire_time": None, "document": document}


def _vote_row(battle: Battle) -> dict[str, Any]:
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
