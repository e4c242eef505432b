"""The live workers: those that have recently asked any replica for a job."""

from collections.abc import Callable

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.trainer.jobs.placement import device_label
from greenroom.trainer.tables import workers
from greenroom.v1.job_pb2 import Worker

LIVE_SECONDS = 6


class WorkerRegistry:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database, self._clock = database, clock

    async def register(self, worker: Worker) -> None:
        def write(connection: sa.Connection) -> None:
            expired = workers.c.seen_time < self._clock() - LIVE_SECONDS
            connection.execute(workers.delete().where(expired | (workers.c.name == worker.name)))
            connection.execute(workers.insert().values(name=worker.name, seen_time=self._clock(), document=worker))

        await self._database.write(write)

    async def live_workers(self) -> list[Worker]:
        query = sa.select(workers.c.document).where(workers.c.seen_time > self._clock() - LIVE_SECONDS)
        return await self._database.read(lambda connection: sorted(connection.scalars(query), key=lambda w: w.name))

    async def live_devices(self) -> list[str]:
        return [device_label(w.name, device.name) for w in await self.live_workers() for device in w.devices]
