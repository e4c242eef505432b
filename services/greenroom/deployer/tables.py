"""The deployments that should exist, and their holders."""

import sqlalchemy as sa

metadata = sa.MetaData()

deployments = sa.Table(
    "deployments",
    metadata,
    sa.Column("deployment_id", sa.Text, primary_key=True),
    sa.Column("template", sa.Text, nullable=False),  # as proto JSON
    sa.Column("create_time", sa.Float, nullable=False),
    sa.Column("key", sa.Text, nullable=False, server_default="", index=True),  # a hash of what it serves
)

holds = sa.Table(
    "deployment_holds",
    metadata,
    sa.Column("holder", sa.Text, primary_key=True),
    sa.Column("deployment_id", sa.Text, sa.ForeignKey("deployments.deployment_id"), nullable=False),
    sa.Column("parked", sa.Boolean, nullable=False, server_default=sa.false()),  # held, but need not run
)
