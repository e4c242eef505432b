"""Stores records as bytes, and adds API tokens and the columns that quotas and replicas query."""

import sqlalchemy as sa
from alembic import op
from google.protobuf import json_format

from greenroom.v1.pipeline_pb2 import Case

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("submissions", sa.Column("packed", sa.LargeBinary, nullable=False, server_default=""))
    op.add_column("submissions", sa.Column("charged_to", sa.Text))
    op.add_column("submissions", sa.Column("change", sa.BigInteger, nullable=False, server_default="0"))
    names = ("number", "document", "packed", "charged_to", "change")
    table, connection = sa.table("submissions", *map(sa.column, names)), op.get_bind()
    for number, document in connection.execute(sa.select(table.c.number, table.c.document)).all():
        record = (case := json_format.Parse(document, Case())).submission
        is_live = record.status in (record.STATUS_PENDING, record.STATUS_DEPLOYED)
        row = {"packed": case.SerializeToString(), "charged_to": record.developer_uid if is_live else None}
        connection.execute(table.update().where(table.c.number == number).values(**row, change=number))
    op.execute("ALTER TABLE submissions DROP COLUMN document")  # in place: copying the table would orphan its log
    for column in ("charged_to", "change"):
        op.create_index(f"ix_submissions_{column}", "submissions", [column])

    op.create_table(
        "tokens",
        sa.Column("token_id", sa.Text, primary_key=True),
        sa.Column("secret_hash", sa.Text, nullable=False, unique=True),
        sa.Column("document", sa.LargeBinary, nullable=False),
    )
