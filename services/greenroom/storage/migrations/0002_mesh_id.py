"""The name under which a mesh marks its artifacts in a store."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table("mesh_id", sa.Column("mesh_id", sa.Text, primary_key=True))
