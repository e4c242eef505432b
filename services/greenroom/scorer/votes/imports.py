"""Importing votes atomically. The parts of a large import are staged in a table, and committed with the last."""

import time
import uuid
from typing import Any

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.core.errors import Aborted, BadInput, Fault, raise_faults
from greenroom.core.names import PEOPLE, BattleName
from greenroom.scorer.tables import battles, staged_votes, votes
from greenroom.scorer.votes.outcomes import MAX_MODELS
from greenroom.scorer.votes.repository import vote_row
from greenroom.v1.arena_pb2 import Battle, ImportVotesRequest, ImportVotesResponse

ABANDONED_AFTER_SECONDS = 3600
MAX_IMPORTED_MODELS = MAX_MODELS // 2  # the other half is for submissions yet to come
MAX_SOURCES = 100  # a leaderboard runs one fit for each
VOTE_COLUMNS = [column.name for column in votes.c if column.name in staged_votes.c]
Condition = sa.ColumnElement[bool]


class VoteImporter:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, part: ImportVotesRequest) -> ImportVotesResponse:
        """Stages a part, and commits the import if it is the last. A refused part drops the earlier ones too."""
        import_id = part.import_id or uuid.uuid4().hex
        in_import = staged_votes.c.import_id == import_id

        def write(connection: sa.Connection) -> ImportVotesResponse:
            resent = staged_votes.c.position >= part.offset
            connection.execute(staged_votes.delete().where(in_import, resent))
            if rows := [_row(import_id, *numbered) for numbered in enumerate(part.battles, part.offset)]:
                connection.execute(staged_votes.insert(), rows)
            return ImportVotesResponse() if part.more else _commit(connection, in_import, part.offset + len(rows))

        try:
            if part.more and not part.import_id:
                raise BadInput.of(Fault("import_id", "an import in parts needs one"))
            numbered = enumerate(part.battles, part.offset)
            raise_faults([Fault(f"battles[{at}]", fault) for at, battle in numbered if (fault := _fault(battle))])
            return await self._database.write(write)
        except (BadInput, Aborted):
            await self._database.write(lambda connection: connection.execute(staged_votes.delete().where(in_import)))
            raise

    async def delete_abandoned(self) -> None:
        staged, cutoff = staged_votes.c, time.time() - ABANDONED_AFTER_SECONDS
        abandoned = staged.import_id.not_in(sa.select(staged.import_id).where(staged.arrival_time > cutoff))
        await self._database.write(lambda connection: connection.execute(staged_votes.delete().where(abandoned)))


def _commit(connection: sa.Connection, in_import: Condition, count: int) -> ImportVotesResponse:
    staged, in_order = staged_votes.c, staged_votes.c.position
    if (arrived := connection.scalar(sa.select(sa.func.count()).where(in_import))) != count:
        raise Aborted(f"{arrived} of this import's {count} votes are here, so none was stored; import them again")

    def drop(*conditions: Condition) -> None:
        connection.execute(staged_votes.delete().where(in_import, *conditions))

    # If the file begins with one that was imported before, drop the rows up to where that one ended.
    for as_last in (staged.id_as_last, staged.other_id_as_last):
        known_end = sa.select(sa.func.max(in_order)).where(in_import, sa.exists().where(votes.c.battle_id == as_last))
        if (end := connection.scalar(known_end)) is not None:
            drop(in_order <= end)
    for table in (votes, battles):
        drop(sa.exists().where(table.c.battle_id == staged.battle_id))
    repeated = sa.select(staged.battle_id, sa.func.min(in_order)).where(in_import).group_by(staged.battle_id)
    for battle_id, first in connection.execute(repeated.having(sa.func.count() > 1)).all():
        drop(staged.battle_id == battle_id, in_order > first)

    _check_limit(connection, in_import, "models", MAX_IMPORTED_MODELS, "left", "right")
    _check_limit(connection, in_import, "judges", MAX_SOURCES, "judge")
    new = sa.select(*staged[tuple(VOTE_COLUMNS)]).where(in_import).order_by(in_order)
    connection.execute(votes.insert().from_select(VOTE_COLUMNS, new))
    with_replies = sa.select(staged.battle_id, staged.document).where(in_import, staged.document.is_not(None))
    connection.execute(battles.insert().from_select(["battle_id", "document"], with_replies))
    imported = connection.execute(staged_votes.delete().where(in_import)).rowcount
    return ImportVotesResponse(imported=imported, already_known=count - imported)


def _check_limit(connection: sa.Connection, in_import: Condition, what: str, limit: int, *columns: str) -> None:
    """Refuses too many distinct names. Votes are never deleted, so those would break rating permanently."""

    def distinct(table: sa.Table, *conditions: Condition) -> set[str]:
        queries = (sa.select(table.c[column]).where(*conditions).distinct() for column in columns)
        return {name for query in queries for name in connection.scalars(query)}

    known, new = distinct(votes), distinct(staged_votes, in_import)
    if new - known and len(known | new) > limit:
        raise BadInput(f"these votes would bring the {what} to {len(known | new)}, over {limit}; none was stored")


def _fault(battle: Battle) -> str | None:
    if not (battle.name.startswith("battles/") and len(battle.name) <= 300 and battle.winner):
        return "needs a name such as battles/1, and a winner"
    models = {battle.left.submission_id, battle.right.submission_id} - {""}
    return "needs two different models" if len(models) < 2 else None


def _row(import_id: str, position: int, sent: Battle) -> dict[str, Any]:
    (battle := Battle()).CopyFrom(sent)
    battle.ClearField("names_as_last")
    battle.judge = "" if sent.judge == PEOPLE else sent.judge
    as_last = [*(BattleName(name).id for name in sent.names_as_last), None, None]
    return vote_row(battle) | {
        "import_id": import_id,
        "position": position,
        "arrival_time": time.time(),
        "id_as_last": as_last[0],
        "other_id_as_last": as_last[1],
        "document": battle if battle.HasField("conversation") else None,
    }
