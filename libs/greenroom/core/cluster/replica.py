"""Cluster membership: a replica's heartbeat, the other replicas' addresses, and distributed locks."""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.aio.tasks import interrupted_by
from greenroom.core.cluster.tables import locks, replicas
from greenroom.core.db.database import Database
from greenroom.core.errors import Unavailable, WrongState
from greenroom.core.io import disk
from greenroom.core.settings import Settings

log = logging.getLogger(__name__)
BEAT_SECONDS = 1.0
LOCK_BACKOFF = RetryPolicy(first_delay=0.04, max_delay=0.5)
OLDEST_FIRST = replicas.select().order_by(replicas.c.number)


class Replica:
    """One running copy of a service, registered in the database.

    Each replica increments a heartbeat counter. When another sees that counter stand still for `takeover_seconds`, it
    removes the replica, which releases its locks. No two clocks are compared. An observer that cannot reach the
    database starts its count again, so an outage removes nobody. A replica that finds itself removed stops, because its
    work has gone to others.
    """

    def __init__(self, settings: Settings, service: str, database: Database) -> None:
        self.id, self._service, self._settings, self._database = uuid.uuid4().hex, service, settings, database
        self._address: str | None = None
        self._all: Sequence[sa.Row[Any]] = []
        self._silent_since: dict[tuple[str, int], float] = {}
        self._held: set[str] = set()

    @property
    def is_oldest(self) -> bool:
        return bool(next(row.replica_id for row in self._all if row.service == self._service) == self.id)

    def addresses(self, service: str) -> list[str]:
        """The addresses of a service's replicas, oldest first."""
        return _addresses(self._all, service)

    async def living(self) -> set[str]:
        """The ids of all live replicas, read now and not at the last heartbeat."""
        return await self._database.read(lambda connection: {*connection.scalars(sa.select(replicas.c.replica_id))})

    async def publish(self, address: str | None) -> None:
        """Announces the address that this replica serves at, or with None, that it has stopped serving."""
        self._address = address
        with contextlib.suppress(Unavailable):  # the next heartbeat publishes it too
            await self._beat()

    @contextlib.asynccontextmanager
    async def lock(self, key: str) -> AsyncIterator[None]:
        """Locks a key against other replicas. It does not exclude tasks of this one: `KeyedLocks` does that."""

        def take(connection: sa.Connection) -> bool:
            connection.execute(insert(locks).values(key=key, replica_id=self.id).on_conflict_do_nothing())
            return bool(connection.scalar(sa.select(locks.c.replica_id).filter_by(key=key)) == self.id)

        self._held.add(key)
        try:
            failures = 0
            while not await self._database.write(take):
                await asyncio.sleep(LOCK_BACKOFF.delay(failures := failures + 1))
            yield
        finally:
            self._held.discard(key)
            with contextlib.suppress(Unavailable):  # the next heartbeat unlocks it too
                await self._database.write(self._unlock)

    @contextlib.asynccontextmanager
    async def alive(self) -> AsyncIterator[None]:
        """Registers this replica and sends heartbeats while the block runs. The block raises if it is removed."""

        def join(connection: sa.Connection) -> None:
            identity = {"service": self._service, "home_id": _home_id(self._settings.home)}
            connection.execute(replicas.delete().filter_by(**identity))  # this home's previous process, which is dead
            connection.execute(replicas.insert().values(**identity, replica_id=self.id, beats=0))
            self._all = connection.execute(OLDEST_FIRST).all()

        await self._database.write(join)
        try:
            async with interrupted_by(self._keep_beating):
                yield
        finally:
            with contextlib.suppress(Unavailable):
                await self._database.write(lambda c: c.execute(replicas.delete().filter_by(replica_id=self.id)))

    async def _keep_beating(self) -> Exception:
        patience = self._settings.takeover_seconds
        while True:
            start = time.monotonic()
            await asyncio.sleep(min(BEAT_SECONDS, patience / 4))
            try:
                await self._beat()
            except Unavailable as error:
                log.warning("%s cannot send its heartbeat: %s", self._service, error)
                self._silent_since = {}
                continue
            if time.monotonic() - start > patience / 2:  # whatever held this beat up may have held up the others'
                self._silent_since = {}
            await self._remove_silent()

    async def _beat(self) -> None:
        def beat(connection: sa.Connection) -> Sequence[sa.Row[Any]]:
            update = replicas.update().filter_by(replica_id=self.id)
            if not connection.execute(update.values(beats=replicas.c.beats + 1, address=self._address)).rowcount:
                raise WrongState(f"this {self._service} was silent for too long, and others have taken over its work")
            self._unlock(connection)
            return connection.execute(OLDEST_FIRST).all()

        self._all = await self._database.write(beat)

    async def _remove_silent(self) -> None:
        now, pulses = time.monotonic(), [(row.replica_id, row.beats) for row in self._all]
        self._silent_since = {pulse: self._silent_since.get(pulse, now) for pulse in pulses}
        if dead := [pulse for pulse in pulses if now - self._silent_since[pulse] > self._settings.takeover_seconds]:
            remove = replicas.delete().where(sa.tuple_(replicas.c.replica_id, replicas.c.beats).in_(dead))
            with contextlib.suppress(Unavailable):
                for row in await self._database.write(lambda c: c.execute(remove.returning(replicas)).all()):
                    log.warning("the %s at %s is silent; its work goes to others", row.service, row.address)

    def _unlock(self, connection: sa.Connection) -> None:
        connection.execute(locks.delete().filter_by(replica_id=self.id).where(locks.c.key.not_in([*self._held])))


@contextlib.asynccontextmanager
async def joined(settings: Settings, service: str) -> AsyncIterator[Replica]:
    with contextlib.closing(Database(settings, Path(__file__).parent)) as database:
        replica = Replica(settings, service, database)
        async with replica.alive():
            yield replica


def look_up(settings: Settings, service: str) -> list[str]:
    """The addresses of a service's replicas, for a process that is not itself a replica."""
    with contextlib.closing(Database(settings, Path(__file__).parent)) as database:
        return _addresses(database.transact(lambda connection: connection.execute(OLDEST_FIRST).all(), False), service)


def _addresses(rows: Sequence[sa.Row[Any]], service: str) -> list[str]:
    return [row.address for row in rows if row.service == service and row.address]


def _home_id(home: Path) -> str:
    if not (path := home / "run" / "home-id").exists():
        disk.write_atomically(path, uuid.uuid4().hex.encode())
    return path.read_text()
