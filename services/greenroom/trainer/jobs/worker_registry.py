"""The workers that have lately asked any replica for work."""

from collections.abc import Callable

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.trainer.tables import workers
from greenroom.v1.job_pb2 import Worker

PRESENT_SECONDS = 6


class WorkerRegistry:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database, self._clock = database, clock

    async def note(self, worker: Worker) -> None:
        def write(connection: sa.Connection) -> None:
            gone = workers.c.seen_time < self._clock() - PRESENT_SECONDS
            connection.execute(workers.delete().where(gone | (workers.c.name == worker.name)))
            row = {"name": worker.name, "seen_time": self._clock(), "document": worker.SerializeToString()}
            connection.execute(workers.insert().values(row))

        await self._database.write(write)

    async def present(self) -> list[Worker]:
        query = sa.select(workers.c.document).where(workers.c.seen_time > self._clock() - PRESENT_SECONDS)
        found = await self._database.read(lambda connection: connection.scalars(query).all())
        return sorted(map(Worker.FromString, found), key=lambda worker: worker.name)
