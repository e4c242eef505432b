"""The table of the device budget."""

import sqlalchemy as sa

metadata = sa.MetaData()

leases = sa.Table(
    "leases",
    metadata,
    sa.Column("token", sa.Integer, primary_key=True),  # never reused, so it fences out a holder that lost it
    sa.Column("purpose", sa.Text, nullable=False),
    sa.Column("memory_bytes", sa.BigInteger, nullable=False),
    sa.Column("exclusive", sa.Boolean, nullable=False),
    sa.Column("device", sa.Text),  # null while it waits
    sa.Column("waiting_for", sa.Text),
    sa.Column("expire_time", sa.Float, nullable=False),
    sqlite_autoincrement=True,
)
