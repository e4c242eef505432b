"""The repository behind submissions and jobs: records, their event logs, and watching them change."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Generic, TypeVar

import sqlalchemy as sa
from google.protobuf.message import Message

from greenroom.core.db.database import Database
from greenroom.v1.submission_pb2 import Event

Record = TypeVar("Record", bound=Message)
T = TypeVar("T")
POLL_SECONDS = 1.0  # how soon a watcher sees a change made by another process


class RecordRepository(Generic[Record]):
    """Stores each record as one message in one row, beside an append-only log of its events.

    `document` is the column that holds the message. Its table also has `number`, which orders the records.
    `events` has a foreign key to the record's id, a `number` that counts from 1, and a `document` that holds an Event.
    A subclass adds its own rules and queries, and makes every change inside `write`.
    """

    def __init__(self, database: Database, document: sa.Column[Record], events: sa.Table) -> None:
        (foreign_key,) = events.foreign_keys
        self.database, self.document, self.events = database, document, events
        self.table, self.id_column = document.table, foreign_key.column
        self._signals: weakref.WeakValueDictionary[str | None, asyncio.Event] = weakref.WeakValueDictionary()

    def on_load(self, record: Record) -> Record:
        """Called on each record that is read. Override it to fill in derived fields."""
        return record

    def on_change(self, record_id: str) -> None:
        """Called after this process has changed a record. Wakes its watchers; extend it to invalidate a cache."""
        for key in (record_id, None):
            if signal := self._signals.pop(key, None):
                signal.set()

    async def find(self, record_id: str) -> Record | None:
        return await self.database.read(lambda connection: Transaction(self, connection).load(record_id))

    async def select(self, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Record]:
        """The records that meet the conditions, oldest first."""
        query = sa.select(self.document).where(*conditions).order_by(self.table.c.number).limit(limit)
        return await self.database.read(lambda connection: [*map(self.on_load, connection.scalars(query))])

    async def newest(self, count: int, before: int, *conditions: sa.ColumnElement[bool]) -> list[tuple[int, Record]]:
        """A page of records with their numbers, newest first. It starts below the number `before`, unless that is 0."""
        number = self.table.c.number
        query = sa.select(number, self.document).where(*conditions).order_by(number.desc()).limit(count)
        query = query.where(number < before) if before else query
        return await self.database.read(lambda c: [(row[0], self.on_load(row[1])) for row in c.execute(query)])

    async def log(self, record_id: str, after: int = 0, count: int | None = None) -> list[Event]:
        """A record's events, from the one that follows the number `after`."""
        events = self.events.c
        query = sa.select(events.document).where(events[self.id_column.name] == record_id, events.number > after)
        query = query.order_by(events.number).limit(count)
        return await self.database.read(lambda connection: [*connection.scalars(query)])

    async def log_page(self, record_id: str, count: int, after: int) -> list[tuple[int, Event]]:
        """A page of a record's events with their numbers, oldest first."""
        return [(event.number, event) for event in await self.log(record_id, after, count)]

    async def write(self, work: Callable[["Transaction[Record]"], T]) -> T:
        """Runs `work` in one transaction, in a thread, then notifies the watchers of what it changed.

        `work` may be run again after a rollback.
        """
        transactions: list[Transaction[Record]] = []

        def run(connection: sa.Connection) -> T:
            transactions.append(Transaction(self, connection))
            return work(transactions[-1])

        try:
            return await self.database.write(run)
        finally:  # a caller that is cancelled may still have committed
            for transaction in transactions:
                for record_id in transaction.changed_ids:
                    self.on_change(record_id)

    async def changes(self, record_id: str | None = None) -> AsyncIterator[None]:
        """Yields now, and again whenever the record may have changed. Without an id, whenever any may have."""
        while True:
            signal = self._signals.setdefault(record_id, asyncio.Event())
            yield
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await signal.wait()

    async def watch(self, record_id: str) -> AsyncIterator[Record]:
        """Yields the record now, and again after each change. It ends if there is no such record."""
        previous = None
        async for _ in self.changes(record_id):
            if (record := await self.find(record_id)) is None:
                return
            if record != previous:
                yield (previous := record)


class Transaction(Generic[Record]):
    """Reads and writes of a repository's records that are committed together."""

    def __init__(self, repository: RecordRepository[Record], connection: sa.Connection) -> None:
        self._repository, self.connection = repository, connection
        self.changed_ids: set[str] = set()

    def load(self, record_id: str) -> Record | None:
        repository = self._repository
        record = self.connection.scalar(sa.select(repository.document).where(repository.id_column == record_id))
        return None if record is None else repository.on_load(record)

    def insert(self, record_id: str, record: Record, **columns: object) -> None:
        """Adds a record. `columns` are the row's other values, by which it is looked up."""
        repository = self._repository
        row = {repository.id_column.name: record_id, repository.document.name: record, **columns}
        self.connection.execute(repository.table.insert().values(row))
        self.changed_ids.add(record_id)

    def update(self, record_id: str, record: Record, **columns: object) -> None:
        repository = self._repository
        row = {repository.document.name: record, **columns}
        self.connection.execute(repository.table.update().where(repository.id_column == record_id).values(row))
        self.changed_ids.add(record_id)

    def append(self, record_id: str, events: Iterable[Event], trace_id: str) -> None:
        """Adds events to a record's log. Each gets its number, the time, and the level `info` if it has none."""
        if not (events := list(events)):
            return
        table, key = self._repository.events, self._repository.id_column.name
        for number, event in enumerate(events, self.next_value(table.c.number, table.c[key] == record_id)):
            event.MergeFrom(Event(number=number, trace_id=trace_id, level=event.level or "info"))
            event.time.GetCurrentTime()
        self.connection.execute(table.insert(), [{key: record_id, "number": e.number, "document": e} for e in events])
        self.changed_ids.add(record_id)

    def next_value(self, counter: sa.ColumnElement[int], *conditions: sa.ColumnElement[bool]) -> int:
        """One more than a column's largest value. It is unique because writers never overlap."""
        return 1 + (self.connection.scalar(sa.select(sa.func.max(counter)).where(*conditions)) or 0)
