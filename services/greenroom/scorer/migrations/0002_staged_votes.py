"""The staging table for imports that arrive in parts."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "staged_votes",
        sa.Column("import_id", sa.Text, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("arrival_time", sa.Float, nullable=False),
        sa.Column("id_as_last", sa.Text),
        sa.Column("other_id_as_last", sa.Text),
        sa.Column("document", sa.Text),
        sa.Column("battle_id", sa.Text, nullable=False),
        sa.Column("judge", sa.Text, nullable=False),
        sa.Column("voter", sa.Text, nullable=False),
        sa.Column("left", sa.Text, nullable=False),
        sa.Column("right", sa.Text, nullable=False),
        sa.Column("score", sa.Float, nullable=False),
        sa.Column("conversation", sa.Text, nullable=False),
        sa.Column("left_length", sa.Integer),
        sa.Column("right_length", sa.Integer),
    )
