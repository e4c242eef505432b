"""Adds the column for the panel that a job belongs to."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("panel", sa.Text))
    op.create_index("ix_jobs_panel", "jobs", ["panel"])
