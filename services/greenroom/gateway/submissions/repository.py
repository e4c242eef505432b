"""Storing cases and their logs, and following them as they change."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import sqlalchemy as sa
from google.protobuf import json_format

from greenroom.core.db.database import Database
from greenroom.core.errors import AlreadyExists, Exhausted, NotFound
from greenroom.core.names import resource_id
from greenroom.gateway.aliases.repository import AliasRepository, holder_of, require_no_alias
from greenroom.gateway.submissions import builder, states
from greenroom.gateway.tables import events, submissions
from greenroom.stores.artifacts import relocate
from greenroom.stores.store import Store
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Event, Submission

T = TypeVar("T")
WITHDRAWN = (Submission.STATUS_INACTIVE, Submission.STATUS_TORNDOWN)
POLL_SECONDS = 1.0  # for changes that another process makes

Change = Callable[[Case], list[Event] | None]
"""Edits a case, and returns the lines to log."""


class SubmissionRepository:
    def __init__(self, database: Database, store: Store) -> None:
        self._database, self._store, self.aliases = database, store, AliasRepository(database, self._forget_recent)
        self._changed: weakref.WeakValueDictionary[str, asyncio.Event] = weakref.WeakValueDictionary()
        self._recent: dict[str, tuple[Case, float]] = {}

    async def create(
        self, case: Case, request_id: str, request_hash: str, log: list[Event], quota: int | None = None
    ) -> Case:
        """Stores a case as its model's next version, or returns the one that the same request made."""

        def insert(connection: sa.Connection) -> Case:
            repeated = submissions.select().where(submissions.c.request_id == request_id)
            if request_id and (earlier := connection.execute(repeated).first()):
                if earlier.request_hash != request_hash:
                    raise AlreadyExists(
                        f"request_id {request_id} was used for another request: {earlier.submission_id}"
                    )
                return self._parsed(earlier.packed)
            slug = builder.slug_of(case)
            version = 1 + (connection.scalar(sa.select(sa.func.max(submissions.c.version)).filter_by(slug=slug)) or 0)
            builder.identify(case, version)
            keys = {"submission_id": case.submission.submission_id, "slug": slug, "version": version}
            request = {"request_id": request_id or None, "request_hash": request_hash}
            _check_quota(connection, case, quota)
            connection.execute(
                submissions.insert().values(**keys, **request, **_columns(case, _next_change(connection)))
            )
            _append(connection, case, log)
            return case

        return await self._database.write(insert)

    async def get(self, name: str) -> Case:
        """By its name, its id or an alias."""
        return await self._database.read(lambda connection: self._load(connection, _id_of(connection, name)))

    async def id_of(self, name: str) -> str:
        return await self._database.read(lambda connection: _id_of(connection, name))

    async def recent(self, name: str) -> Case:
        """For chat, which must not edit it. A change by another process takes up to POLL_SECONDS to show."""
        if name not in (known := self._recent) or known[name][1] < time.monotonic():
            known[name] = await self.get(name), time.monotonic() + POLL_SECONDS
        return known[name][0]

    def _forget_recent(self) -> None:
        self._recent = {}  # a new one, so that a read that is under way fills the old

    async def update(self, submission_id: str, change: Change, quota: int | None = None) -> Case:
        """Applies a change and logs it, all or nothing."""

        def apply(connection: sa.Connection) -> Case:
            case = self._load(connection, submission_id)
            status = case.submission.status
            _append(connection, case, change(case) or [])
            if case.submission.status != status and case.submission.status in WITHDRAWN:
                require_no_alias(connection, submission_id)
            _check_quota(connection, case, quota)
            case.submission.update_time.GetCurrentTime()
            row = _columns(case, _next_change(connection))
            connection.execute(submissions.update().filter_by(submission_id=submission_id).values(row))
            return case

        case = await self._database.write(apply)
        self._forget_recent()
        if changed := self._changed.pop(submission_id, None):
            changed.set()
        return case

    async def watch(self, submission_id: str) -> AsyncIterator[Case]:
        """The case now, and again after each change."""
        previous = None
        while True:
            changed = self._changed.setdefault(submission_id, asyncio.Event())
            if (case := await self.get(submission_id)) != previous:
                yield (previous := case)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await changed.wait()

    async def newest(self, count: int, before: int | None) -> list[tuple[int, Case]]:
        """Cases with their place in the order of creation."""
        query = submissions.select().order_by(submissions.c.number.desc()).limit(count)
        query = query.where(submissions.c.number < before) if before else query
        return await self._database.read(lambda c: [(row.number, self._parsed(row.packed)) for row in c.execute(query)])

    async def changed_since(self, change: int, digest: Callable[[Case], T]) -> tuple[dict[str, T], int]:
        """What `digest` keeps of each, oldest first, and the change to ask from next time."""

        def read(connection: sa.Connection) -> tuple[dict[str, T], int]:
            query = sa.select(*submissions.c["number", "submission_id", "packed", "change"])
            rows = sorted(connection.execute(query.where(submissions.c.change > change)), key=lambda row: row.number)
            digests = {row.submission_id: digest(Case.FromString(row.packed)) for row in rows}
            return digests, max((row.change for row in rows), default=change)

        return await self._database.read(read)

    async def unsettled(self) -> list[str]:
        query = sa.select(submissions.c.submission_id).where(submissions.c.unsettled)
        return await self._database.read(lambda connection: [*connection.scalars(query)])

    async def log(self, submission_id: str, after: int, count: int | None = None) -> list[Event]:
        query = sa.select(events.c.document).filter_by(submission_id=submission_id).where(events.c.number > after)
        documents = await self._database.read(lambda c: c.scalars(query.order_by(events.c.number).limit(count)).all())
        return [json_format.Parse(document, Event()) for document in documents]

    def _load(self, connection: sa.Connection, submission_id: str) -> Case:
        if packed := connection.scalar(sa.select(submissions.c.packed).filter_by(submission_id=submission_id)):
            return self._parsed(packed)
        raise NotFound(f"there is no submission {submission_id}; `greenroom ls` lists them")

    def _parsed(self, packed: bytes) -> Case:
        case = Case.FromString(packed)
        relocate(self._store, case.submission.artifact)
        return case


def _id_of(connection: sa.Connection, name: str) -> str:
    name = resource_id(name, "submissions")
    return name if "_" in name else holder_of(connection, name) or name  # every id has one, and no alias


def _next_change(connection: sa.Connection) -> int:
    return 1 + (connection.scalar(sa.select(sa.func.max(submissions.c.change))) or 0)


def _columns(case: Case, change: int) -> dict[str, object]:
    record = case.submission
    is_pending, is_deployed = record.status == Submission.STATUS_PENDING, record.status == Submission.STATUS_DEPLOYED
    return {
        "unsettled": case.releasing or is_pending or bool(states.due_in_background(case)),
        "charged_to": record.developer_uid if is_pending or is_deployed else None,
        "packed": case.SerializeToString(),
        "change": change,
    }


def _check_quota(connection: sa.Connection, case: Case, quota: int | None) -> None:
    if quota is None:
        return
    developer = case.submission.developer_uid
    others = submissions.c.charged_to == developer, submissions.c.submission_id != case.submission.submission_id
    charged = [case, *map(Case.FromString, connection.scalars(sa.select(submissions.c.packed).where(*others)))]
    if sum(len(builder.deployment_holders(each)) for each in charged) > quota:
        blends = ", and a blend counts once for each member" if any(each.members for each in charged) else ""
        raise Exhausted(f"{developer} may have {quota} submissions pending or deployed{blends}; deactivate one first")


def _append(connection: sa.Connection, case: Case, lines: list[Event]) -> None:
    if not lines:
        return
    key = {"submission_id": case.submission.submission_id}
    last = connection.scalar(sa.select(sa.func.max(events.c.number)).filter_by(**key)) or 0
    for number, line in enumerate(lines, last + 1):
        line.MergeFrom(Event(number=number, trace_id=case.submission.trace_id, level=line.level or "info"))
        line.time.GetCurrentTime()
        connection.execute(
            events.insert().values(**key, number=number, document=json_format.MessageToJson(line, indent=None))
        )
