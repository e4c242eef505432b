"""The workers that have lately asked any replica for work."""

import time

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.trainer.tables import workers
from greenroom.v1.job_pb2 import Worker

PRESENT_SECONDS = 6


class WorkerRegistry:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def note(self, worker: Worker) -> None:
        def write(connection: sa.Connection) -> None:
            gone = workers.c.seen_time < time.time() - PRESENT_SECONDS
            connection.execute(workers.delete().where(gone | (workers.c.name == worker.name)))
            row = {"name": worker.name, "seen_time": time.time(), "document": worker.SerializeToString()}
            connection.execute(workers.insert().values(row))

        await self._database.write(write)

    async def present(self) -> list[Worker]:
        query = sa.select(workers.c.document).where(workers.c.seen_time > time.time() - PRESENT_SECONDS)
        found = await self._database.read(lambda connection: connection.scalars(query).all())
        return sorted(map(Worker.FromString, found), key=lambda worker: worker.name)
