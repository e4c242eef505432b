"""Deployments and their holders."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "deployments",
        sa.Column("deployment_id", sa.Text, primary_key=True),
        sa.Column("template", sa.Text, nullable=False),
        sa.Column("create_time", sa.Float, nullable=False),
    )
    op.create_table(
        "deployment_holds",
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("deployment_id", sa.Text, sa.ForeignKey("deployments.deployment_id"), nullable=False),
    )
