"""The record repository, on SQLite and on PostgreSQL."""

import asyncio
from pathlib import Path

import pytest
import sqlalchemy as sa

from greenroom import storage
from greenroom.core.db import records
from greenroom.core.db.columns import ProtoBytes, ProtoJson
from greenroom.core.db.database import Database
from greenroom.core.db.records import RecordRepository
from greenroom.v1.resources_pb2 import File
from greenroom.v1.submission_pb2 import Event

metadata = sa.MetaData()
files = sa.Table(
    "test_files",
    metadata,
    sa.Column("file_id", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer),
    sa.Column("document", ProtoBytes(File)),
)
events = sa.Table(
    "test_file_events",
    metadata,
    sa.Column("file_id", sa.Text, sa.ForeignKey("test_files.file_id"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("document", ProtoJson(Event)),
)


@pytest.fixture
def repository(database_settings):
    database = Database(database_settings, Path(storage.__file__).parent)
    database.transact(metadata.create_all, True)
    yield RecordRepository(database, files.c.document, events)
    database.close()


async def add(repository, *names):
    def insert(transaction):
        for name in names:
            transaction.insert(name, File(path=name), number=transaction.next_value(files.c.number))

    await repository.write(insert)


def test_records_are_paged_newest_first(repository):
    async def main():
        await add(repository, "a", "b", "c")
        assert await repository.newest(2, 0) == [(3, File(path="c")), (2, File(path="b"))]
        assert await repository.newest(2, 2) == [(1, File(path="a"))]
        assert await repository.select(files.c.file_id != "b") == [File(path="a"), File(path="c")]
        assert await repository.find("d") is None

    asyncio.run(main())


def test_each_log_is_numbered_by_itself(repository):
    async def main():
        await add(repository, "a", "b")
        for name, message in (("a", "one"), ("b", "other"), ("a", "two \0")):
            await repository.write(lambda t, name=name, text=message: t.append(name, [Event(message=text)], "trace"))
        log = await repository.log("a")
        assert [(e.number, e.message, e.level) for e in log] == [(1, "one", "info"), (2, "two \0", "info")]
        assert await repository.log("a", after=1) == log[1:]

    asyncio.run(main())


def test_a_change_that_raises_leaves_neither_the_record_nor_its_events(repository):
    def change(transaction):
        transaction.update("a", File(path="changed"))
        transaction.append("a", [Event(message="changed")], "trace")
        raise ValueError

    async def main():
        await add(repository, "a")
        with pytest.raises(ValueError):
            await repository.write(change)
        assert (await repository.find("a"), await repository.log("a")) == (File(path="a"), [])

    asyncio.run(main())


def test_a_watcher_is_woken_by_a_change_without_polling(repository, monkeypatch):
    monkeypatch.setattr(records, "POLL_SECONDS", 3600)

    async def main():
        await add(repository, "a")
        assert await anext(watcher := repository.watch("a")) == File(path="a")
        await repository.write(lambda transaction: transaction.update("a", File(path="changed")))
        assert await asyncio.wait_for(anext(watcher), 30) == File(path="changed")

    asyncio.run(main())


def test_a_watcher_sees_a_change_made_by_another_process(repository, monkeypatch):
    monkeypatch.setattr(records, "POLL_SECONDS", 0.01)
    other = RecordRepository(repository.database, files.c.document, events)

    async def main():
        await add(repository, "a")
        await anext(watcher := repository.watch("a"))
        await other.write(lambda transaction: transaction.update("a", File(path="changed")))
        assert await asyncio.wait_for(anext(watcher), 30) == File(path="changed")

    asyncio.run(main())
