"""Adds the table of workers that have asked for a job."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "job_workers",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("seen_time", sa.Float, nullable=False),
        sa.Column("document", sa.LargeBinary, nullable=False),
    )
