"""Records whether the mesh requires tokens. One that already has tokens does."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table("closed", sa.Column("is_closed", sa.Boolean, primary_key=True))
    op.execute("INSERT INTO closed SELECT true FROM tokens LIMIT 1")
