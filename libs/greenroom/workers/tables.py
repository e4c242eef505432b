"""The table of the device budget."""

import sqlalchemy as sa

metadata = sa.MetaData()

leases = sa.Table(
    "leases",
    metadata,
    sa.Column("token", sa.Integer, primary_key=True),  # a fencing token, so never reused
    sa.Column("purpose", sa.Text, nullable=False),
    sa.Column("memory_bytes", sa.BigInteger, nullable=False),
    sa.Column("exclusive", sa.Boolean, nullable=False),
    sa.Column("device", sa.Text),  # null until the lease is granted
    sa.Column("waiting_for", sa.Text),  # in words for a user
    sa.Column("expire_time", sa.Float, nullable=False),
    sa.Column("waiting_on", sa.Text),  # the device that it waits for
    sa.Column("background", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("uses", sa.Text),  # the name of a deployment that must not be evicted
    sa.Column("machine", sa.Text, nullable=False, server_default=""),
    sqlite_autoincrement=True,
)
