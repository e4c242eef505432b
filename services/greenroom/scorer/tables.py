"""Battles, votes, and models' replies to the probes."""

import sqlalchemy as sa

metadata = sa.MetaData()

battles = sa.Table(
    "battles",
    metadata,
    sa.Column("battle_id", sa.Text, primary_key=True),
    sa.Column("expire_time", sa.Float, index=True),  # null once it has its vote
    sa.Column("document", sa.Text, nullable=False),  # a Battle, as proto JSON
)

# Never changed or removed. They repeat what rating needs of a battle, and are all there is of one without replies.
votes = sa.Table(
    "votes",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("battle_id", sa.Text, nullable=False, unique=True),
    sa.Column("judge", sa.Text, nullable=False),  # empty for a person's
    sa.Column("voter", sa.Text, nullable=False),
    sa.Column("cast_time", sa.Float),  # null unless it counts against its voter's rate
    sa.Column("left", sa.Text, nullable=False),
    sa.Column("right", sa.Text, nullable=False),
    sa.Column("score", sa.Float, nullable=False),
    sa.Column("conversation", sa.Text, nullable=False),
    sa.Column("left_length", sa.Integer),
    sa.Column("right_length", sa.Integer),
    sa.Index("ix_votes_judge", "judge", "number"),
    sa.Index("ix_votes_voter", "voter", "cast_time"),
    sqlite_autoincrement=True,
)

# The rows of `votes` and `battles` that an import will add, once its last part has come.
staged_votes = sa.Table(
    "staged_votes",
    metadata,
    sa.Column("import_id", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("arrival_time", sa.Float, nullable=False),
    sa.Column("id_as_last", sa.Text),
    sa.Column("other_id_as_last", sa.Text),
    sa.Column("document", sa.Text),
    sa.Column("battle_id", sa.Text, nullable=False),
    sa.Column("judge", sa.Text, nullable=False),
    sa.Column("voter", sa.Text, nullable=False),
    sa.Column("left", sa.Text, nullable=False),
    sa.Column("right", sa.Text, nullable=False),
    sa.Column("score", sa.Float, nullable=False),
    sa.Column("conversation", sa.Text, nullable=False),
    sa.Column("left_length", sa.Integer),
    sa.Column("right_length", sa.Integer),
)

probe_replies = sa.Table(
    "probe_replies",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),  # of the model, its settings, the probes and the judge
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("score", sa.Float),  # null until it has been judged
)
