"""The PostgreSQL backend, for a mesh whose services share no disk."""

import contextlib
import math
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sa
from psycopg.abc import Buffer
from psycopg.types.string import StrDumperUnknown, TextLoader

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import BadInput, Fault, Unavailable

T = TypeVar("T")
PATIENCE_SECONDS = 10  # as long as a restart or a failover takes
STALLED_SECONDS = 20  # after which a process that hangs inside a transaction loses its locks
# libpq's names. A server that vanishes is noticed in half a minute, and not after TCP's two hours.
CONNECTION = {"connect_timeout": 5, "keepalives_idle": 15, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
# PostgreSQL's text cannot hold NUL, and users' and models' can. NUL is escaped with a Unicode non-character.
ESCAPE = "\uffff"


class _RolledBack(Unavailable):
    """Nothing was committed, so the transaction can be run again."""


class Postgres:
    """An advisory lock serializes each owner's writes, so that a transaction behaves as it does on SQLite."""

    def __init__(self, url: str, owner: str) -> None:
        self.engine = sa.create_engine(url_of(url), connect_args=CONNECTION, pool_size=4, hide_parameters=True)
        sa.event.listen(self.engine, "connect", _configure)
        sa.event.listen(self.engine, "checkin", _leave_autocommit)
        self.title = f"the database {self.engine.url.database} at {self.engine.url.host or 'its socket'}"
        self._owner, self.trouble_time = owner, -math.inf

    def transact(self, work: Callable[[sa.Connection], T], writes: bool) -> T:
        return _with_retries(lambda: self._transact(work, writes))

    @contextlib.contextmanager
    def migrating(self) -> Iterator[None]:
        with _with_retries(self._connect) as connection, self._translated(Unavailable):
            connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = 0; {_lock('migrations')}")
            yield

    def back_up(self, label: str) -> None:
        """Copies every table into a new schema, `backup_<label>`."""

        def copy(connection: sa.Connection) -> None:
            quote = connection.dialect.identifier_preparer.quote
            schema = quote(f"backup_{label.replace('-', '_')}")
            connection.exec_driver_sql(f"DROP SCHEMA IF EXISTS {schema} CASCADE; CREATE SCHEMA {schema}")
            for table in map(quote, sa.inspect(connection).get_table_names()):
                connection.exec_driver_sql(f"CREATE TABLE {schema}.{table} AS TABLE {table}")

        self.transact(copy, writes=True)

    def instance(self) -> str:
        query = "SELECT system_identifier, oid FROM pg_control_system(), pg_database WHERE datname = current_database()"
        server, database = self.transact(lambda connection: connection.exec_driver_sql(query).one(), writes=False)
        return f"{server}-{database}"

    def _transact(self, work: Callable[[sa.Connection], T], writes: bool) -> T:
        with self._connect() as connection:
            with self._translated(_RolledBack):
                # Each statement of a read sees the latest commits in any case, so it can do without BEGIN and COMMIT.
                connection.connection.driver_connection.autocommit = not writes  # type: ignore[union-attr]
                if writes:
                    connection.exec_driver_sql(_lock(self._owner))
                result = work(connection)
            with self._translated(Unavailable if writes else _RolledBack):  # it may have been committed
                connection.commit()
        return result

    def _connect(self) -> sa.Connection:
        with self._translated(_RolledBack):
            return self.engine.connect()

    @contextlib.contextmanager
    def _translated(self, kind: type[Unavailable]) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]
            if isinstance(error, sa.exc.OperationalError) or error.connection_invalidated:
                self.trouble_time = time.monotonic()
                raise kind(f"{self.title} cannot be used: {cause}") from None
            if isinstance(error, sa.exc.DataError):
                raise BadInput(f"the database refuses a value: {cause}") from None
            raise


def url_of(setting: str) -> sa.URL:
    with contextlib.suppress(sa.exc.ArgumentError, ValueError):
        if (url := sa.make_url(setting)).get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
    raise BadInput.of(Fault("setting database", "must be such as postgresql://user:password@host:5432/greenroom"))


def _with_retries(attempt: Callable[[], T]) -> T:
    return RetryPolicy(0.02, max_delay=1, max_seconds=PATIENCE_SECONDS, errors=(_RolledBack,)).call(attempt)


def _lock(name: str) -> str:
    return f"SELECT pg_advisory_xact_lock({zlib.crc32(f'greenroom {name}'.encode())})"


class _Dumper(StrDumperUnknown):
    def dump(self, obj: str) -> Buffer | None:
        return super().dump(obj.replace(ESCAPE, f"{ESCAPE}1").replace("\0", f"{ESCAPE}0"))


class _Loader(TextLoader):
    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        return text.replace(f"{ESCAPE}0", "\0").replace(f"{ESCAPE}1", ESCAPE) if ESCAPE in text else text


def _leave_autocommit(connection: psycopg.Connection | None, _: Any) -> None:
    if connection and not connection.closed:
        connection.autocommit = False


def _configure(connection: psycopg.Connection, _: Any) -> None:
    connection.adapters.register_dumper(str, _Dumper)
    connection.adapters.register_loader("text", _Loader)
    connection.execute(f"SET client_encoding = UTF8; SET idle_in_transaction_session_timeout = '{STALLED_SECONDS}s'")
    connection.commit()
