"""Challenges whose outcome no caller has received yet."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "open_challenges",
        sa.Column("request_hash", sa.Text, primary_key=True),
        sa.Column("workflow_id", sa.Text, nullable=False),
    )
