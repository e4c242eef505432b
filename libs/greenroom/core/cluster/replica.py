"""A process's place among the replicas: its heartbeat, the others' addresses, and locks that outlast no holder."""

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

from greenroom.core.aio.tasks import interrupted_by
from greenroom.core.cluster.tables import locks, replicas
from greenroom.core.db.database import Database
from greenroom.core.errors import Unavailable, WrongState
from greenroom.core.io import disk
from greenroom.core.settings import Settings

log = logging.getLogger(__name__)
BEAT_SECONDS = 1.0
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.02, 0.5
OLDEST_FIRST = replicas.select().order_by(replicas.c.number)


class Replica:
    """One whose count of beats stands still for `takeover_seconds` is removed by whichever other sees that.

    So no two clocks are compared. An observer that cannot reach the database starts counting again, and an outage
    therefore kills nobody. A replica that finds itself removed stops: its work and its locks have gone to others.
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
        """Oldest first."""
        return _addresses(self._all, service)

    async def living(self) -> set[str]:
        """As of now, and not of the last beat."""
        return await self._database.read(lambda connection: {*connection.scalars(sa.select(replicas.c.replica_id))})

    async def publish(self, address: str | None) -> None:
        self._address = address
        with contextlib.suppress(Unavailable):  # the next beat says it too
            await self._beat()

    @contextlib.asynccontextmanager
    async def lock(self, key: str) -> AsyncIterator[None]:
        """Against other replicas only. KeyedLocks keeps this one's tasks apart."""

        def take(connection: sa.Connection) -> bool:
            connection.execute(insert(locks).values(key=key, replica_id=self.id).on_conflict_do_nothing())
            return bool(connection.scalar(sa.select(locks.c.replica_id).filter_by(key=key)) == self.id)

        self._held.add(key)
        try:
            wait = FIRST_WAIT_SECONDS
            while not await self._database.write(take):
                await asyncio.sleep(wait := min(2 * wait, LONGEST_WAIT_SECONDS))
            yield
        finally:
            self._held.discard(key)
            with contextlib.suppress(Unavailable):  # the next beat does it too
                await self._database.write(self._unlock)

    @contextlib.asynccontextmanager
    async def alive(self) -> AsyncIterator[None]:
        def join(connection: sa.Connection) -> None:
            own = {"service": self._service, "home_id": _home_id(self._settings.home)}
            connection.execute(replicas.delete().filter_by(**own))  # a home runs a service once, so that one is dead
            connection.execute(replicas.insert().values(**own, replica_id=self.id, beats=0))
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
                log.warning("%s cannot say that it is alive: %s", self._service, error)
                self._silent_since = {}
                continue
            if time.monotonic() - start > patience / 2:  # whatever held this beat up may have held up the others'
                self._silent_since = {}
            await self._remove_silent()

    async def _beat(self) -> None:
        def beat(connection: sa.Connection) -> Sequence[sa.Row[Any]]:
            own = replicas.update().filter_by(replica_id=self.id)
            if not connection.execute(own.values(beats=replicas.c.beats + 1, address=self._address)).rowcount:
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
    """A service's addresses, for a process that is no replica."""
    with contextlib.closing(Database(settings, Path(__file__).parent)) as database:
        return _addresses(database.transact(lambda connection: connection.execute(OLDEST_FIRST).all(), False), service)


def _addresses(rows: Sequence[sa.Row[Any]], service: str) -> list[str]:
    return [row.address for row in rows if row.service == service and row.address]


def _home_id(home: Path) -> str:
    if not (path := home / "run" / "home-id").exists():
        disk.write_atomically(path, uuid.uuid4().hex.encode())
    return path.read_text()
