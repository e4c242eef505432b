"""Battles, votes and probe replies."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "battles",
        sa.Column("battle_id", sa.Text, primary_key=True),
        sa.Column("expire_time", sa.Float, index=True),
        sa.Column("document", sa.Text, nullable=False),
    )
    op.create_table(
        "votes",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("battle_id", sa.Text, nullable=False, unique=True),
        sa.Column("judge", sa.Text, nullable=False),
        sa.Column("voter", sa.Text, nullable=False),
        sa.Column("cast_time", sa.Float),
        sa.Column("left", sa.Text, nullable=False),
        sa.Column("right", sa.Text, nullable=False),
        sa.Column("score", sa.Float, nullable=False),
        sa.Column("conversation", sa.Text, nullable=False),
        sa.Column("left_length", sa.Integer),
        sa.Column("right_length", sa.Integer),
        sa.Index("ix_votes_judge", "judge", "number"),
        sa.Index("ix_votes_voter", "voter", "cast_time"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "probe_replies",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("score", sa.Float),
    )
