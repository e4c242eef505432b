"""Storing aliases."""

from collections.abc import Callable

import sqlalchemy as sa
from google.protobuf import json_format

from greenroom.core.db.database import Database
from greenroom.core.errors import AlreadyExists, BadInput, NotFound, WrongState
from greenroom.core.names import is_job, is_panel, resource_id
from greenroom.gateway.submissions.states import require
from greenroom.gateway.tables import aliases, submissions
from greenroom.v1.alias_pb2 import Alias
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Submission

KEPT_MOVES, KEPT_HOLDERS = 100, 10


class AliasRepository:
    def __init__(self, database: Database, on_change: Callable[[], None]) -> None:
        self._database, self._on_change = database, on_change

    async def create(self, alias_id: str, submission_id: str) -> Alias:
        def insert(connection: sa.Connection) -> None:
            if holder := holder_of(connection, alias_id):
                raise AlreadyExists(f"{alias_id} stands for {holder}; `greenroom alias promote` moves it on")
            _require_deployed(connection, submission_id)
            connection.execute(aliases.insert().values(alias_id=alias_id, **_columns(alias)))

        if is_job(alias_id) or is_panel(alias_id):
            raise BadInput(f"{alias_id} would be taken for a job's or a panel's id; choose another name")
        move(alias := Alias(name=f"aliases/{alias_id}", alias_id=alias_id), submission_id, "created")
        await self._database.write(insert)
        return alias

    async def get(self, name: str) -> Alias:
        return await self._database.read(lambda connection: _load(connection, name))

    async def all(self) -> list[Alias]:
        found = await self._database.read(lambda connection: connection.scalars(sa.select(aliases.c.document)).all())
        return sorted((json_format.Parse(row, Alias()) for row in found), key=lambda alias: alias.alias_id)

    async def update(self, name: str, change: Callable[[Alias], None]) -> Alias:
        def apply(connection: sa.Connection) -> Alias:
            before = (alias := _load(connection, name)).submission_id
            change(alias)
            if alias.submission_id != before:
                _require_deployed(connection, alias.submission_id)
            connection.execute(aliases.update().filter_by(alias_id=alias.alias_id).values(_columns(alias)))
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
    del alias.moves[:-KEPT_MOVES], alias.previous[:-KEPT_HOLDERS]


def holder_of(connection: sa.Connection, alias_id: str) -> str | None:
    holder: str | None = connection.scalar(sa.select(aliases.c.submission_id).filter_by(alias_id=alias_id))
    return holder


def require_no_alias(connection: sa.Connection, submission_id: str) -> None:
    """Apps call an alias, so its submission stays in service."""
    if names := sorted(connection.scalars(sa.select(aliases.c.alias_id).filter_by(submission_id=submission_id))):
        which = f"the alias {names[0]} points" if len(names) == 1 else f"the aliases {', '.join(names)} point"
        advice = f"move it first, with `greenroom alias promote` or `rollback`, or `greenroom alias rm {names[0]}`"
        raise WrongState(f"{which} to {submission_id}, so it must stay in service; {advice}")


def _require_deployed(connection: sa.Connection, submission_id: str) -> None:
    packed = connection.scalar(sa.select(submissions.c.packed).filter_by(submission_id=submission_id))
    require(Case.FromString(packed), "given an alias", Submission.STATUS_DEPLOYED)


def _load(connection: sa.Connection, name: str) -> Alias:
    alias_id = resource_id(name, "aliases")
    if document := connection.scalar(sa.select(aliases.c.document).filter_by(alias_id=alias_id)):
        return json_format.Parse(document, Alias())
    raise NotFound(f"there is no alias {alias_id}; `greenroom alias ls` lists them")


def _columns(alias: Alias) -> dict[str, object]:
    return {"submission_id": alias.submission_id, "document": json_format.MessageToJson(alias, indent=None)}
