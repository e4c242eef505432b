"""What holds on SQLite and on PostgreSQL alike."""

import asyncio
import contextlib
import importlib
import shutil
import sqlite3
import threading
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from hypothesis import HealthCheck, given
from hypothesis import settings as examples
from hypothesis import strategies as st

from greenroom import storage
from greenroom.core.db.database import Database
from greenroom.core.errors import BadInput, Unavailable, WrongState
from greenroom.storage.tables import holds
from tests.support.postgres import PASSWORD, Postgres

STORAGE = Path(storage.__file__).parent
NEXT = """
from alembic import op
revision, down_revision = "9999", "0002"
def upgrade():
    op.execute("UPDATE artifact_holds SET holder = 'migrated'")
"""


def holders(connection):
    return connection.scalars(sa.select(holds.c.holder)).all()


def test_migrations_make_the_declared_tables(database_settings):
    owners = ["gateway", "quantizer", "storage", "deployer", "scorer", "trainer", "workers", "core.cluster"]
    modules = [importlib.import_module(f"greenroom.{owner}.tables") for owner in owners]
    for module in modules:
        (database := Database(database_settings, Path(module.__file__).parent)).close()
    options = {"include_name": lambda name, kind, _: kind != "table" or not name.startswith("alembic_")}
    with database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, [module.metadata for module in modules]) == []


def test_an_upgrade_follows_a_backup_and_an_older_release_then_refuses(database_settings, tmp_path):
    new = shutil.copytree(STORAGE, tmp_path / "storage")
    (new / "migrations/9999_next.py").write_text(NEXT)
    Database(database_settings, STORAGE).transact(
        lambda c: c.execute(holds.insert().values(holder="kept", digest="d")), True
    )

    assert (database := Database(database_settings, new)).transact(holders, False) == ["migrated"]
    if database_settings.database:
        query = sa.text("SELECT holder FROM backup_storage_0002.artifact_holds")
        assert database.transact(lambda connection: connection.scalar(query), False) == "kept"
    else:
        with contextlib.closing(sqlite3.connect(next(database_settings.home.glob("*.backup.db")))) as backup:
            assert backup.execute("SELECT holder FROM artifact_holds").fetchall() == [("kept",)]
    with pytest.raises(WrongState, match="newer Greenroom"):
        Database(database_settings, STORAGE)


def test_writers_never_overlap_and_a_failed_one_leaves_nothing(database_settings):
    def count_on(connection):
        connection.execute(holds.insert().values(holder=str(len(holders(connection))), digest="d"))

    def fail(connection):
        count_on(connection)
        raise WrongState("no")

    async def scenario():
        databases = await asyncio.gather(*(asyncio.to_thread(Database, database_settings, STORAGE) for _ in range(3)))
        await asyncio.gather(*(database.write(count_on) for database in databases * 20))
        with pytest.raises(WrongState):
            await databases[0].write(fail)
        assert sorted(map(int, await databases[1].read(holders))) == [*range(60)]

    asyncio.run(scenario())


def test_any_text_comes_back_as_it_went_in(database_settings):
    database = Database(database_settings, STORAGE)

    @examples(max_examples=60, suppress_health_check=[HealthCheck.too_slow])
    @given(st.text(st.sampled_from("\0\uffff01'%é\\🙂")))
    def check(text):
        def there_and_back(connection):
            connection.execute(holds.insert().values(holder=text, digest="d"))
            return connection.scalars(holds.delete().filter_by(holder=text).returning(holds.c.holder)).all()

        assert database.transact(there_and_back, True) == [text]

    check()


def test_a_restart_of_postgres_is_waited_out_and_an_outage_is_named(settings, monkeypatch):
    with Postgres() as server:
        database = Database(settings.model_copy(update={"database": server.new_database()}), STORAGE)
        server.crash()
        with (
            monkeypatch.context() as patch,
            pytest.raises(Unavailable, match=r"at 127\.0\.0\.1 cannot be used") as error,
        ):
            patch.setattr("greenroom.core.db.postgres.PATIENCE_SECONDS", 0.1)
            database.transact(holders, False)
        assert PASSWORD not in str(error.value)

        (restart := threading.Timer(0.3, server.start)).start()
        database.transact(lambda connection: connection.execute(holds.insert().values(holder="a", digest="d")), True)
        assert database.transact(holders, False) == ["a"]
        restart.join()


def test_another_kind_of_database_is_refused_without_quoting_it(settings):
    with pytest.raises(BadInput, match="postgresql://user") as error:
        Database(settings.model_copy(update={"database": "mysql://me:hunter2@db/x"}), STORAGE)
    assert "hunter2" not in str(error.value)
