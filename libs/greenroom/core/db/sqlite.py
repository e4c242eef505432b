"""The SQLite backend, for a mesh that lives in one home folder."""

import contextlib
import math
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from filelock import FileLock

T = TypeVar("T")
FILE = "greenroom.db"


class Sqlite:
    trouble_time = -math.inf

    def __init__(self, home: Path) -> None:
        home.mkdir(parents=True, exist_ok=True)
        self._path, self.title = home / FILE, str(home / FILE)
        self.engine = sa.create_engine(url_of(self._path), connect_args={"timeout": 30})
        sa.event.listen(self.engine, "connect", _configure)

    def transact(self, work: Callable[[sa.Connection], T], writes: bool) -> T:
        with self.engine.begin() as connection:
            # A deferred transaction that reads and then writes fails at once if another wrote in between.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            return work(connection)

    def migrating(self) -> FileLock:
        return FileLock(self._path.with_name("migrations.lock"))

    def back_up(self, label: str) -> None:
        with (
            contextlib.closing(sqlite3.connect(self._path)) as source,
            contextlib.closing(sqlite3.connect(self._path.with_name(f"greenroom.{label}.backup.db"))) as copy,
        ):
            source.backup(copy)

    def instance(self) -> str:
        return str(self._path.stat().st_ino)


def url_of(path: Path) -> str:
    return sa.URL.create("sqlite", database=str(path)).render_as_string()


def _configure(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None  # `transact` opens transactions, not the driver
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")
