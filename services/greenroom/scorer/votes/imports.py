"""Importing votes, all or none. The parts of a large import wait in a table, and the last moves them all at once."""

import time
import uuid
from typing import Any

import sqlalchemy as sa
from google.protobuf import json_format

from greenroom.core.db.database import Database
from greenroom.core.errors import Aborted, BadInput, Fault, refuse
from greenroom.core.names import PEOPLE, resource_id
from greenroom.scorer.tables import battles, staged_votes, votes
from greenroom.scorer.votes.outcomes import MAX_MODELS
from greenroom.scorer.votes.repository import vote_row
from greenroom.v1.arena_pb2 import Battle, ImportVotesRequest, ImportVotesResponse

ABANDONED_AFTER_SECONDS = 3600
MAX_IMPORTED_MODELS = MAX_MODELS // 2  # the other half is for submissions yet to come
MAX_SOURCES = 100  # a leaderboard fits each
VOTE_COLUMNS = [column.name for column in votes.c if column.name in staged_votes.c]


class VoteImporter:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, part: ImportVotesRequest) -> ImportVotesResponse:
        """A part that is refused takes the earlier parts of its import with it."""
        import_id = part.import_id or uuid.uuid4().hex
        own = staged_votes.c.import_id == import_id

        def write(connection: sa.Connection) -> ImportVotesResponse:
            connection.execute(staged_votes.delete().where(own, staged_votes.c.position >= part.offset))  # a repeat
            if rows := [_row(import_id, *placed) for placed in enumerate(part.battles, part.offset)]:
                connection.execute(staged_votes.insert(), rows)
            return ImportVotesResponse() if part.more else _commit(connection, own, part.offset + len(rows))

        try:
            refuse([Fault("import_id", "an import in parts needs one")] if part.more and not part.import_id else [])
            placed = enumerate(part.battles, part.offset)
            refuse([Fault(f"battles[{at}]", fault) for at, battle in placed if (fault := _fault(battle))])
            return await self._database.write(write)
        except (BadInput, Aborted):
            await self._database.write(lambda connection: connection.execute(staged_votes.delete().where(own)))
            raise

    async def delete_abandoned(self) -> None:
        active = sa.select(staged_votes.c.import_id).where(
            staged_votes.c.arrival_time > time.time() - ABANDONED_AFTER_SECONDS
        )
        await self._database.write(
            lambda c: c.execute(staged_votes.delete().where(staged_votes.c.import_id.not_in(active)))
        )


def _commit(connection: sa.Connection, own: sa.ColumnElement[bool], count: int) -> ImportVotesResponse:
    staged, in_order = staged_votes.c, staged_votes.c.position
    if (arrived := connection.scalar(sa.select(sa.func.count()).where(own))) != count:
        raise Aborted(f"{arrived} of this import's {count} votes are here, so none was stored; import them again")

    def drop(*conditions: sa.ColumnElement[bool]) -> None:
        connection.execute(staged_votes.delete().where(own, *conditions))

    for as_last in (staged.id_as_last, staged.other_id_as_last):
        known_end = sa.select(sa.func.max(in_order)).where(own, sa.exists().where(votes.c.battle_id == as_last))
        if (end := connection.scalar(known_end)) is not None:
            drop(in_order <= end)
    for table in (votes, battles):
        drop(sa.exists().where(table.c.battle_id == staged.battle_id))
    repeated = sa.select(staged.battle_id, sa.func.min(in_order)).where(own).group_by(staged.battle_id)
    for battle_id, first in connection.execute(repeated.having(sa.func.count() > 1)).all():
        drop(staged.battle_id == battle_id, in_order > first)

    _check_room(connection, own, "models", MAX_IMPORTED_MODELS, "left", "right")
    _check_room(connection, own, "judges", MAX_SOURCES, "judge")
    new = sa.select(*staged[tuple(VOTE_COLUMNS)]).where(own).order_by(in_order)
    connection.execute(votes.insert().from_select(VOTE_COLUMNS, new))
    with_replies = sa.select(staged.battle_id, staged.document).where(own, staged.document.is_not(None))
    connection.execute(battles.insert().from_select(["battle_id", "document"], with_replies))
    imported = connection.execute(staged_votes.delete().where(own)).rowcount
    return ImportVotesResponse(imported=imported, already_known=count - imported)


def _check_room(connection: sa.Connection, own: sa.ColumnElement[bool], what: str, most: int, *columns: str) -> None:
    """Votes are never removed, so too many names would make them all unratable for good."""
    known = {name for column in columns for name in connection.scalars(sa.select(votes.c[column]).distinct())}
    new = {
        name
        for column in columns
        for name in connection.scalars(sa.select(staged_votes.c[column]).where(own).distinct())
    }
    if new - known and len(known | new) > most:
        raise BadInput(f"these votes would bring the {what} to {len(known | new)}, over {most}; none was stored")


def _fault(battle: Battle) -> str | None:
    if not (battle.name.startswith("battles/") and len(battle.name) <= 300 and battle.winner):
        return "needs a name such as battles/1, and a winner"
    models = {battle.left.submission_id, battle.right.submission_id} - {""}
    return "needs two different models" if len(models) < 2 else None


def _row(import_id: str, position: int, sent: Battle) -> dict[str, Any]:
    (battle := Battle()).CopyFrom(sent)
    battle.ClearField("names_as_last")
    battle.judge = "" if sent.judge == PEOPLE else sent.judge
    as_last = [*(resource_id(name, "battles") for name in sent.names_as_last), None, None]
    return vote_row(battle) | {
        "import_id": import_id,
        "position": position,
        "arrival_time": time.time(),
        "id_as_last": as_last[0],
        "other_id_as_last": as_last[1],
        "document": json_format.MessageToJson(battle, indent=None) if battle.HasField("conversation") else None,
    }
