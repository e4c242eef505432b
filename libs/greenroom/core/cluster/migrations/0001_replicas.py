"""Replicas, their locks, and traces."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "replicas",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("replica_id", sa.Text, nullable=False, unique=True),
        sa.Column("service", sa.Text, nullable=False),
        sa.Column("home_id", sa.Text, nullable=False),
        sa.Column("address", sa.Text),
        sa.Column("beats", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "locks",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("replica_id", sa.Text, sa.ForeignKey("replicas.replica_id", ondelete="CASCADE"), nullable=False),
    )
    op.create_table(
        "traces",
        sa.Column("trace_id", sa.Text, primary_key=True),
        sa.Column("keep_time", sa.Float, nullable=False, index=True),
        sa.Column("size_bytes", sa.Integer, nullable=False),
    )
    op.create_table(
        "spans",
        sa.Column("trace_id", sa.Text, sa.ForeignKey("traces.trace_id", ondelete="CASCADE"), primary_key=True),
        sa.Column("span_id", sa.Text, primary_key=True),
        sa.Column("document", sa.LargeBinary, nullable=False),
    )
