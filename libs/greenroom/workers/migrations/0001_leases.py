"""Leases on devices."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "leases",
        sa.Column("token", sa.Integer, primary_key=True),
        sa.Column("purpose", sa.Text, nullable=False),
        sa.Column("memory_bytes", sa.BigInteger, nullable=False),
        sa.Column("exclusive", sa.Boolean, nullable=False),
        sa.Column("device", sa.Text),
        sa.Column("waiting_for", sa.Text),
        sa.Column("expire_time", sa.Float, nullable=False),
        sqlite_autoincrement=True,
    )
