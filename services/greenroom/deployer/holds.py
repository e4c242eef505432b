"""The desired state: one deployment for each artifact and engine, or endpoint, for as long as it has a holder."""

import time
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa
from google.protobuf import json_format

from greenroom.core.db.database import Database
from greenroom.core.errors import NotFound
from greenroom.core.names import DeploymentName, fingerprint
from greenroom.deployer.tables import deployments, holds
from greenroom.v1.deployer_pb2 import Template


class DesiredDeployment(NamedTuple):
    template: Template
    holders: list[str]  # those that need it running, so empty if all its holds are parked


def _key(template: Template) -> str:
    return fingerprint(template.artifact_digest, template.engine, template.endpoint)


class Holds:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def existing_or_same(self, template: Template) -> Template:
        """The template of the existing deployment that serves the same model, or else `template` itself."""
        return await self._database.read(lambda connection: _existing(connection, template) or template)

    async def desired(self, ids: Collection[str] | None = None) -> dict[str, DesiredDeployment]:
        """The deployments in `ids`, or else all, by id and oldest first."""
        query = sa.select(deployments, holds.c.holder, holds.c.parked).join(holds).order_by(deployments.c.create_time)
        query = query if ids is None else query.where(deployments.c.deployment_id.in_(ids))
        desired: dict[str, DesiredDeployment] = {}
        for row in await self._database.read(lambda connection: connection.execute(query).all()):
            if row.deployment_id not in desired:
                desired[row.deployment_id] = DesiredDeployment(json_format.Parse(row.template, Template()), [])
            desired[row.deployment_id].holders.extend([] if row.parked else [row.holder])
        return desired

    async def running_template(self, name: str) -> Template:
        """Raises NotFound unless some holder needs the deployment running."""
        deployment_id = DeploymentName(name).id
        if (desired := (await self.desired([deployment_id])).get(deployment_id)) and desired.holders:
            return desired.template
        raise NotFound(f"there is no deployment {name}")

    async def hold(self, template: Template, holder: str) -> tuple[Template, bool]:
        """Adds a hold. Returns the deployment's template, and whether it already runs for another holder."""

        def write(connection: sa.Connection) -> tuple[Template, bool]:
            if not (existing := _existing(connection, template)):
                row = {"deployment_id": template.deployment_id, "template": json_format.MessageToJson(template)}
                connection.execute(deployments.insert().values(**row, key=_key(template), create_time=time.time()))
            key = {"deployment_id": (existing or template).deployment_id}
            connection.execute(holds.delete().filter_by(holder=holder))
            is_shared = connection.execute(holds.select().filter_by(**key, parked=False)).first() is not None
            connection.execute(holds.insert().values(**key, holder=holder))
            return existing or template, is_shared

        return await self._database.write(write)

    async def release(self, holder: str, park: bool) -> list[str]:
        """Removes or parks a hold, and deletes deployments that have none. Returns the id that was held, if any."""

        def write(connection: sa.Connection) -> list[str]:
            statement = holds.update().values(parked=True) if park else holds.delete()
            held = [*connection.scalars(statement.filter_by(holder=holder).returning(holds.c.deployment_id))]
            unheld = deployments.c.deployment_id.not_in(sa.select(holds.c.deployment_id))
            connection.execute(deployments.delete().where(unheld))
            return held

        return await self._database.write(write)


def _existing(connection: sa.Connection, template: Template) -> Template | None:
    stored = connection.scalar(sa.select(deployments.c.template).filter_by(key=_key(template)))
    return json_format.Parse(stored, Template()) if stored else None
