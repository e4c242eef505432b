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
    sa.Column("waiting_on", sa.Text),  # the device that `waiting_for` speaks of
    sa.Column("background", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("uses", sa.Text),  # a deployment's name
    sa.Column("machine", sa.Text, nullable=False, server_default=""),
    sqlite_autoincrement=True,
)
