"""One database, in which each owner has its own tables and its own history of migrations."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock

from greenroom.core.errors import WrongState

T = TypeVar("T")


class Database:
    """Opens the database of a home, and brings the tables of the package at `owner` up to date."""

    def __init__(self, home: Path, owner: Path) -> None:
        home.mkdir(parents=True, exist_ok=True)
        self.path = home / "greenroom.db"
        self.engine = sa.create_engine(sqlite_url(self.path), connect_args={"timeout": 30})
        sa.event.listen(self.engine, "connect", _configure)
        sa.event.listen(self.engine, "begin", _begin)
        self._writer = self.engine.execution_options(writes=True)
        with FileLock(home / "migrations.lock"):
            self._migrate(owner)

    async def read(self, query: Callable[[sa.Connection], T]) -> T:
        return await asyncio.to_thread(_transact, self.engine, query)

    async def write(self, change: Callable[[sa.Connection], T]) -> T:
        """Runs `change` in a transaction that no other writer overlaps."""
        work = asyncio.ensure_future(asyncio.to_thread(_transact, self._writer, change))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            # The thread goes on regardless. Clean-up that follows must come after its commit.
            await asyncio.wait([work])
            raise

    def close(self) -> None:
        self.engine.dispose()

    def _migrate(self, owner: Path) -> None:
        config = Config(attributes={"version_table": f"alembic_{owner.name}"})
        config.set_main_option("path_separator", "newline")
        for option, folder in (("script_location", Path(__file__).parent), ("version_locations", owner)):
            config.set_main_option(option, str(folder / "migrations").replace("%", "%%"))
        known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        with self.engine.connect() as connection:
            current = MigrationContext.configure(connection, opts=config.attributes).get_current_revision()
        if current == known[0]:
            return
        if current and current not in known:
            raise WrongState(f"{self.path} was written by a newer Greenroom; upgrade this one")
        if current:
            self._back_up(self.path.with_name(f"greenroom.{owner.name}-{current}.backup.db"))
        with self._writer.begin() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def _back_up(self, target: Path) -> None:
        with contextlib.closing(sqlite3.connect(self.path)) as source:  # noqa: SIM117
            with contextlib.closing(sqlite3.connect(target)) as copy:
                source.backup(copy)


def sqlite_url(path: Path) -> str:
    return sa.URL.create("sqlite", database=str(path)).render_as_string()


def _transact(engine: sa.Engine, work: Callable[[sa.Connection], T]) -> T:
    with engine.begin() as connection:
        return work(connection)


def _configure(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None  # _begin opens transactions, not the driver
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")


def _begin(connection: sa.Connection) -> None:
    # A deferred transaction that reads and then writes fails at once if another wrote in between.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
