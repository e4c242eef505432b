"""Holds that keep a deployment without running it, and the key that a deployment is found by."""

import json

import sqlalchemy as sa
from alembic import op

from greenroom.core.names import fingerprint

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("deployment_holds", sa.Column("parked", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("deployments", sa.Column("key", sa.Text, nullable=False, server_default=""))
    op.create_index("ix_deployments_key", "deployments", ["key"])
    table, connection = sa.table("deployments", sa.column("template"), sa.column("key")), op.get_bind()
    for stored in connection.scalars(sa.select(table.c.template)).all():
        template = json.loads(stored)
        key = fingerprint(template["artifactDigest"], template.get("engine", ""), "")
        connection.execute(table.update().where(table.c.template == stored).values(key=key))
