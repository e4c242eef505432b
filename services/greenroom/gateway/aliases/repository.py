"""Stores aliases. An alias can only be pointed at a deployed submission."""

from collections.abc import Callable

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.core.errors import AlreadyExists, BadInput, NotFound
from greenroom.core.names import AliasName, parse_name
from greenroom.gateway.submissions.states import require_status
from greenroom.gateway.tables import aliases, submissions
from greenroom.v1.alias_pb2 import Alias
from greenroom.v1.submission_pb2 import Submission

MAX_MOVES, MAX_PREVIOUS_TARGETS = 100, 10


class AliasRepository:
    def __init__(self, database: Database, on_change: Callable[[], None]) -> None:
        self._database, self._on_change = database, on_change

    async def create(self, alias_id: str, submission_id: str) -> Alias:
        def insert(connection: sa.Connection) -> None:
            if target := connection.scalar(sa.select(aliases.c.submission_id).filter_by(alias_id=alias_id)):
                raise AlreadyExists(f"{alias_id} already points to {target}; `greenroom alias promote` moves it")
            _require_deployed(connection, submission_id)
            connection.execute(aliases.insert().values(alias_id=alias_id, submission_id=submission_id, document=alias))

        if not isinstance(name := parse_name(alias_id), AliasName):
            raise BadInput(
                f"{alias_id} would be taken for the id of a job, a panel or an evaluation; choose another name"
            )
        move(alias := Alias(name=name, alias_id=alias_id), submission_id, "created")
        await self._database.write(insert)
        return alias

    async def get(self, name: str) -> Alias:
        return await self._database.read(lambda connection: _load(connection, name))

    async def all(self) -> list[Alias]:
        found = await self._database.read(lambda connection: connection.scalars(sa.select(aliases.c.document)).all())
        return sorted(found, key=lambda alias: alias.alias_id)

    async def update(self, name: str, change: Callable[[Alias], None]) -> Alias:
        def apply(connection: sa.Connection) -> Alias:
            before = (alias := _load(connection, name)).submission_id
            change(alias)
            if alias.submission_id != before:
                _require_deployed(connection, alias.submission_id)
            row = {"submission_id": alias.submission_id, "document": alias}
            connection.execute(aliases.update().filter_by(alias_id=alias.alias_id).values(row))
            return alias

        alias = await self._database.write(apply)
        self._on_change()
        return alias

    async def delete(self, name: str) -> None:
        await self._database.write(lambda c: c.execute(aliases.delete().filter_by(alias_id=_load(c, name).alias_id)))
        self._on_change()


def move(alias: Alias, submission_id: str, reason: str) -> None:
    alias.submission_id = submission_id
    alias.moves.add(submission_id=submission_id, reason=reason).time.GetCurrentTime()
    del alias.moves[:-MAX_MOVES], alias.previous[:-MAX_PREVIOUS_TARGETS]


def _require_deployed(connection: sa.Connection, submission_id: str) -> None:
    record = connection.scalars(sa.select(submissions.c.packed).filter_by(submission_id=submission_id)).one()
    require_status(record.submission, "given an alias", Submission.STATUS_DEPLOYED)


def _load(connection: sa.Connection, name: str) -> Alias:
    alias: Alias | None = connection.scalar(sa.select(aliases.c.document).filter_by(alias_id=AliasName(name).id))
    if alias is None:
        raise NotFound(f"there is no alias {AliasName(name).id}; `greenroom alias ls` lists them")
    return alias
