"""Storing orders and their logs, and following them as they change."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator

import sqlalchemy as sa
from google.protobuf import json_format

from greenroom.core.db.database import Database
from greenroom.core.errors import BadInput, NotFound
from greenroom.core.names import is_job, location, resource_id
from greenroom.stores.artifacts import relocate
from greenroom.stores.store import Store
from greenroom.trainer.jobs.records import is_active
from greenroom.trainer.tables import events, jobs
from greenroom.v1.submission_pb2 import Event
from greenroom.v1.trainer_pb2 import Order

POLL_SECONDS = 1.0  # for changes that another process makes

Change = Callable[[Order], list[Event]]
"""Edits an order, and returns the lines to log."""


class JobRepository:
    def __init__(self, database: Database, store: Store) -> None:
        self._store = store
        self._database, self._changed, self.has_been_steady = database, asyncio.Event(), database.has_been_steady

    async def find(self, job_id: str) -> Order | None:
        return await self._database.read(lambda connection: self._load(connection, job_id))

    async def get(self, name: str) -> Order:
        """By its name, its id or the start of that."""
        start = resource_id(name, "jobs")
        query = sa.select(jobs.c.document).where(jobs.c.job_id.between(start, f"{start}g")).limit(2)
        match await self._database.read(lambda connection: connection.scalars(query).all()) if is_job(name) else []:
            case [document]:
                return self._parsed(document)
            case []:
                raise NotFound(f"there is no job {start}; `greenroom ls` lists them")
        raise BadInput(f"the ids of several jobs start with {start}; give more of it")

    async def update(self, job_id: str, change: Change) -> Order:
        """Applies a change and logs it, all or nothing. A new job starts as an empty order.

        A chain is lent its panel's state for the change, and its lines go into the panel's log too.
        """

        def apply(connection: sa.Connection) -> Order:
            order = self._load(connection, job_id) or Order()
            is_new, requested = not order.job.job_id, order.job.request_time.ToNanoseconds()
            base = self._load(connection, order.chain.panel) if order.chain.num_rounds else None
            with _panel_lent(connection, order, base):
                lines = change(order)
            order.job.update_time.GetCurrentTime()
            row: dict[str, object] = {"unsettled": is_active(order.job) or order.releasing}
            row |= {"document": _document(order), "panel": order.chain.panel or None}
            if order.job.request_time.ToNanoseconds() != requested:
                row["number"] = 1 + (connection.scalar(sa.select(sa.func.max(jobs.c.number))) or 0)
            write = jobs.insert().values(job_id=job_id) if is_new else jobs.update().filter_by(job_id=job_id)
            connection.execute(write.values(row))
            for log in {job_id, order.chain.panel or job_id}:
                _append(connection, log, order, lines)
            return order

        order = await self._database.write(apply)
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
        return order

    async def changes(self) -> AsyncIterator[None]:
        """Yields now, and again whenever any order may have changed."""
        while True:
            changed = self._changed
            yield
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await changed.wait()

    async def newest(self, count: int, before: int, bases: bool = False) -> list[tuple[int, Order]]:
        """The jobs that are of no panel, or panels' `bases`, with their place in the order of requests."""
        query = jobs.select().where(jobs.c.panel == jobs.c.job_id if bases else jobs.c.panel.is_(None))
        query = query.order_by(jobs.c.number.desc()).limit(count)
        query = query.where(jobs.c.number < before) if before else query
        rows = await self._database.read(lambda connection: connection.execute(query).all())
        return [(row.number, self._parsed(row.document)) for row in rows]

    async def of_panel(self, base_id: str) -> list[Order]:
        """The base, and then the chains, oldest first."""
        query = sa.select(jobs.c.document).filter_by(panel=base_id)
        found = await self._database.read(lambda c: [self._parsed(row) for row in c.scalars(query)])
        return sorted(found, key=lambda order: (order.job.job_id != base_id, order.job.create_time.ToNanoseconds()))

    async def unsettled(self) -> list[Order]:
        """Oldest first."""
        query = sa.select(jobs.c.document).where(jobs.c.unsettled).order_by(jobs.c.number)
        return await self._database.read(lambda c: [self._parsed(row) for row in c.scalars(query)])

    async def log(self, job_id: str, after: int = 0, count: int | None = None) -> list[Event]:
        query = sa.select(events.c.document).filter_by(job_id=job_id).where(events.c.number > after)
        query = query.order_by(events.c.number).limit(count)
        return await self._database.read(lambda connection: [*map(Event.FromString, connection.scalars(query))])

    async def forget_log(self, job_id: str) -> None:
        await self._database.write(lambda connection: connection.execute(events.delete().filter_by(job_id=job_id)))

    def _load(self, connection: sa.Connection, job_id: str) -> Order | None:
        document = connection.scalar(sa.select(jobs.c.document).filter_by(job_id=job_id))
        return self._parsed(document) if document else None

    def _parsed(self, document: str) -> Order:
        job = (order := json_format.Parse(document, Order())).job
        relocate(self._store, job.artifact, job.adapter, *(checkpoint.artifact for checkpoint in job.checkpoints))
        if job.artifact.uri:
            job.output = location(job.artifact.uri)
        return order


def _document(order: Order) -> str:
    return json_format.MessageToJson(order, indent=None)


@contextlib.contextmanager
def _panel_lent(connection: sa.Connection, order: Order, base: Order | None) -> Iterator[None]:
    if base:
        order.panel.CopyFrom(base.panel)
    yield
    if base:
        if order.HasField("panel") and order.panel != base.panel:
            base.panel.CopyFrom(order.panel)
            connection.execute(jobs.update().filter_by(job_id=base.job.job_id).values(document=_document(base)))
        order.ClearField("panel")


def _append(connection: sa.Connection, job_id: str, order: Order, lines: list[Event]) -> None:
    key = {"job_id": job_id}
    last = connection.scalar(sa.select(sa.func.max(events.c.number)).filter_by(**key)) or 0
    for number, line in enumerate(lines, last + 1):
        line.MergeFrom(Event(number=number, trace_id=order.job.trace_id, level=line.level or "info"))
        line.stage = line.stage or order.chain.arm
        line.time.GetCurrentTime()
        connection.execute(events.insert().values(**key, number=number, document=line.SerializeToString()))
