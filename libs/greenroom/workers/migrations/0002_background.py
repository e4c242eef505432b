"""Background leases, and leases that keep a deployment loaded."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("leases", sa.Column("waiting_on", sa.Text))
    op.add_column("leases", sa.Column("background", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("leases", sa.Column("uses", sa.Text))
