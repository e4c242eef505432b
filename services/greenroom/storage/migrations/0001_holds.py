"""Holds on artifacts."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "artifact_holds",
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True, index=True),
        sa.Column("expire_time", sa.Float),
    )
