"""The quantizer's tables, which cache content hashes and results."""

import sqlalchemy as sa

from greenroom.core.db.columns import ProtoJson
from greenroom.v1.quantizer_pb2 import Quantization

metadata = sa.MetaData()

# The content hash of each revision of a source, so that it is computed once.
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
    sa.Column("result", ProtoJson(Quantization), nullable=False),
)
