"""Creates the tables of finished quantizations and of sources' content hashes."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "source_contents",
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("revision", sa.Text, primary_key=True),
        sa.Column("content", sa.Text, nullable=False),
    )
    op.create_table(
        "quantizations", sa.Column("key", sa.Text, primary_key=True), sa.Column("result", sa.Text, nullable=False)
    )
