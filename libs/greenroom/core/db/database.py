"""The mesh's one database. Each owner (a service or a library) has its own tables and its own migrations."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from greenroom.core.errors import WrongState
from greenroom.core.settings import Settings

T = TypeVar("T")
READERS = 3


class Backend(Protocol):
    """What differs between SQLite and PostgreSQL."""

    engine: sa.Engine
    title: str
    trouble_time: float  # when it last could not be reached, by time.monotonic

    def transact(self, work: Callable[[sa.Connection], T], writes: bool) -> T:
        """Runs `work` in a transaction, and again after a rollback. One owner's writes never overlap."""

    def migrating(self) -> contextlib.AbstractContextManager[object]:
        """A lock that keeps other processes from migrating."""

    def back_up(self, label: str) -> None:
        """Copies the database before a migration."""

    def instance(self) -> str:
        """An identifier that stays with this database, and differs in any copy of it."""


class Database:
    """Opens the database and migrates one owner's tables. `owner` is the folder that holds its `migrations/`.

    Alembic's version table is named after that folder, so an owner's folder cannot be renamed.
    """

    def __init__(self, settings: Settings, owner: Path) -> None:
        self._backend = backend_of(settings, owner.name)
        self.engine, self.transact, self.instance = self._backend.engine, self._backend.transact, self._backend.instance
        # Dedicated threads, so that a heartbeat never waits behind a download.
        self._readers, self._writer = ThreadPoolExecutor(READERS), ThreadPoolExecutor(1)
        with self._backend.migrating():
            self._migrate(owner)

    async def read(self, query: Callable[[sa.Connection], T]) -> T:
        return await asyncio.wrap_future(self._readers.submit(self.transact, query, False))

    async def write(self, change: Callable[[sa.Connection], T]) -> T:
        """Runs `change` in a transaction that no other writer of these tables overlaps, in any process."""
        work = asyncio.wrap_future(self._writer.submit(self.transact, change, True))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            # The thread goes on regardless. Clean-up that follows must come after its commit.
            await asyncio.wait([work])
            raise

    def has_been_steady(self, seconds: float) -> bool:
        """Whether the database has been reachable for this long. If not, a missed lease renewal proves nothing."""
        return time.monotonic() > self._backend.trouble_time + seconds

    def close(self) -> None:
        self.engine.dispose()

    def _migrate(self, owner: Path) -> None:
        config = Config(attributes={"version_table": f"alembic_{owner.name}"})
        config.set_main_option("path_separator", "newline")
        for option, folder in (("script_location", Path(__file__).parent), ("version_locations", owner)):
            config.set_main_option(option, str(folder / "migrations").replace("%", "%%"))

        def upgrade(connection: sa.Connection) -> None:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

        known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        current = self.transact(
            lambda connection: MigrationContext.configure(connection, opts=config.attributes).get_current_revision(),
            False,
        )
        if current == known[0]:
            return
        if current and current not in known:
            raise WrongState(f"{self._backend.title} was written by a newer Greenroom; upgrade this one")
        if current:
            self._backend.back_up(f"{owner.name}-{current}")
        self.transact(upgrade, True)


def backend_of(settings: Settings, owner: str) -> Backend:
    if settings.database:
        from greenroom.core.db.postgres import Postgres

        return Postgres(settings.database, owner)
    from greenroom.core.db.sqlite import Sqlite

    return Sqlite(settings.home)
