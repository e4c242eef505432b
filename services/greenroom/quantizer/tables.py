"""The quantizer's memory of work it has done."""

import sqlalchemy as sa

metadata = sa.MetaData()

# Spares hashing the same revision of a source twice.
contents = sa.Table(
    "source_contents",
    metadata,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("revision", sa.Text, primary_key=True),
    sa.Column("content", sa.Text, nullable=False),
)

quantizations = sa.Table(
    "quantizations",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("result", sa.Text, nullable=False),  # a Quantization, as proto JSON
)
