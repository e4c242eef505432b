"""The storage service's tables. There is no table of artifacts: an artifact exists if its manifest does."""

import sqlalchemy as sa

metadata = sa.MetaData()

holds = sa.Table(
    "artifact_holds",
    metadata,
    sa.Column("holder", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, primary_key=True, index=True),
    sa.Column("expire_time", sa.Float),
)

# One random row, which copies of the database share.
mesh_id = sa.Table("mesh_id", metadata, sa.Column("mesh_id", sa.Text, primary_key=True))
