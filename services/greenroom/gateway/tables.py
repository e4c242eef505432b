"""The gateway's tables. A case is stored whole; the other columns are what it is looked up by."""

import sqlalchemy as sa

metadata = sa.MetaData()

submissions = sa.Table(
    "submissions",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("submission_id", sa.Text, nullable=False, unique=True),
    sa.Column("slug", sa.Text, nullable=False, index=True),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("request_id", sa.Text, unique=True),
    sa.Column("request_hash", sa.Text, nullable=False),
    sa.Column("unsettled", sa.Boolean, nullable=False, index=True),  # pending, releasing, or busy in the background
    sa.Column("packed", sa.LargeBinary, nullable=False, server_default=""),  # a Case. JSON takes 100 times as long
    sa.Column("charged_to", sa.Text, index=True),  # its developer, while it counts against their quota
    sa.Column("change", sa.BigInteger, nullable=False, server_default="0", index=True),  # rises with every write
)

events = sa.Table(
    "submission_events",
    metadata,
    sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.submission_id"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("document", sa.Text, nullable=False),  # an Event, as proto JSON
)

aliases = sa.Table(
    "aliases",
    metadata,
    sa.Column("alias_id", sa.Text, primary_key=True),
    sa.Column("submission_id", sa.Text, nullable=False),
    sa.Column("document", sa.Text, nullable=False),  # an Alias, as proto JSON
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("token_id", sa.Text, primary_key=True),
    sa.Column("secret_hash", sa.Text, nullable=False, unique=True),
    sa.Column("document", sa.LargeBinary, nullable=False),  # a Token, without its secret
)

# It has a row from the mesh's first start with an admin token, until its owner opens it again.
closed = sa.Table("closed", metadata, sa.Column("is_closed", sa.Boolean, primary_key=True))
