"""The machine that a lease's device is in."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("leases", sa.Column("machine", sa.Text, nullable=False, server_default=""))
