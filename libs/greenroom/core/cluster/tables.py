"""The cluster's tables: replicas, locks and traces."""

import sqlalchemy as sa

metadata = sa.MetaData()

# A replica is alive for as long as it has a row.
replicas = sa.Table(
    "replicas",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("replica_id", sa.Text, nullable=False, unique=True),
    sa.Column("service", sa.Text, nullable=False),
    sa.Column("home_id", sa.Text, nullable=False),
    sa.Column("address", sa.Text),  # null until it serves
    sa.Column("beats", sa.BigInteger, nullable=False),
)

locks = sa.Table(
    "locks",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("replica_id", sa.Text, sa.ForeignKey("replicas.replica_id", ondelete="CASCADE"), nullable=False),
)

traces = sa.Table(
    "traces",
    metadata,
    sa.Column("trace_id", sa.Text, primary_key=True),
    sa.Column("keep_time", sa.Float, nullable=False, index=True),
    sa.Column("size_bytes", sa.Integer, nullable=False),
)

spans = sa.Table(
    "spans",
    metadata,
    sa.Column("trace_id", sa.Text, sa.ForeignKey("traces.trace_id", ondelete="CASCADE"), primary_key=True),
    sa.Column("span_id", sa.Text, primary_key=True),
    sa.Column("document", sa.LargeBinary, nullable=False),  # a Span
)
