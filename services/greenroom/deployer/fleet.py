"""All deployments: one for each artifact, runtime and engine, for as long as it has a holder."""

import asyncio
import time

import sqlalchemy as sa
from google.protobuf import json_format

from greenroom.core.database import Database
from greenroom.core.errors import NotFound
from greenroom.core.names import dns_label, resource_id
from greenroom.deployer.supervisor import Supervisor
from greenroom.deployer.tables import deployments, holds
from greenroom.deployer.unloading import make_room
from greenroom.rpc.server import Host
from greenroom.v1.deployer_pb2 import Deployment, Template
from greenroom.workers.budget import Budget


def render(digest: str, holder: str, memory_bytes: int, engine: str) -> Template:
    return Template(
        deployment_id=dns_label(holder, digest + engine),
        artifact_digest=digest,
        runtime="process",
        memory_bytes=memory_bytes,
        engine=engine,
    )


def _key(template: Template) -> tuple[str, str, str]:
    return template.artifact_digest, template.runtime, template.engine


class Fleet:
    def __init__(self, host: Host, database: Database, budget: Budget) -> None:
        self._host, self._database, self._budget = host, database, budget
        self._supervisors: dict[str, Supervisor] = {}
        self._lock = asyncio.Lock()

    async def restore(self) -> None:
        """Oldest first, each after the last has asked for its memory. One that finds none waits for a request."""
        templates = sa.select(deployments.c.template).order_by(deployments.c.create_time)
        for stored in await self._database.read(lambda connection: connection.scalars(templates).all()):
            supervisor = self._supervise(json_format.Parse(stored, Template()))
            await supervisor.next_change()
            if supervisor.deployment.state == Deployment.STATE_STARTING and not supervisor.has_memory:
                await supervisor.unload()

    async def make_room(self) -> None:
        await make_room(self._supervisors.values(), self._budget, self._host)

    def find(self, template: Template) -> Supervisor | None:
        return next((found for found in self._supervisors.values() if _key(found.template) == _key(template)), None)

    def get(self, name: str) -> Supervisor:
        if supervisor := self._supervisors.get(resource_id(name, "deployments")):
            return supervisor
        raise NotFound(f"there is no deployment {name}")

    async def describe(self) -> list[Deployment]:
        rows = await self._database.read(lambda connection: connection.execute(holds.select()).all())
        listed = []
        for deployment_id, supervisor in self._supervisors.items():
            listed.append(Deployment(holders=sorted(row.holder for row in rows if row.deployment_id == deployment_id)))
            listed[-1].MergeFrom(supervisor.deployment)
        return listed

    async def hold(self, template: Template, holder: str) -> tuple[Supervisor, bool]:
        """The deployment's supervisor, and whether it was there for another holder."""
        return await asyncio.shield(self._hold(template, holder))  # the table and the processes change together

    async def release(self, holder: str) -> None:
        await asyncio.shield(self._release(holder))

    async def close(self) -> None:
        await asyncio.gather(*(supervisor.stop() for supervisor in self._supervisors.values()))

    async def _hold(self, template: Template, holder: str) -> tuple[Supervisor, bool]:
        async with self._lock:
            existing = self.find(template)
            deployment_id = (existing.template if existing else template).deployment_id

            def record(connection: sa.Connection) -> bool:
                if not existing:
                    row = {"deployment_id": deployment_id, "template": json_format.MessageToJson(template)}
                    connection.execute(deployments.insert().values(**row, create_time=time.time()))
                connection.execute(holds.delete().filter_by(holder=holder))
                shared = connection.execute(holds.select().filter_by(deployment_id=deployment_id)).first() is not None
                connection.execute(holds.insert().values(holder=holder, deployment_id=deployment_id))
                return shared

            shared = await self._database.write(record)
            return existing or self._supervise(template), shared

    async def _release(self, holder: str) -> None:
        def forget(connection: sa.Connection) -> list[str]:
            connection.execute(holds.delete().filter_by(holder=holder))
            unheld = deployments.delete().where(deployments.c.deployment_id.not_in(sa.select(holds.c.deployment_id)))
            return [*connection.scalars(unheld.returning(deployments.c.deployment_id))]

        async with self._lock:
            for deployment_id in await self._database.write(forget):
                await self._supervisors.pop(deployment_id).stop()

    def _supervise(self, template: Template) -> Supervisor:
        supervisor = self._supervisors[template.deployment_id] = Supervisor(template, self._host, self._budget)
        return supervisor
