"""The scorer's tables: battles, votes, imports in progress, and models' replies to the safety probes."""

from typing import Any

import sqlalchemy as sa

from greenroom.core.db.columns import ProtoJson
from greenroom.v1.arena_pb2 import Battle

metadata = sa.MetaData()


def _vote_columns() -> list[sa.Column[Any]]:
    return [
        sa.Column("judge", sa.Text, nullable=False),  # empty for a person's vote
        *(sa.Column(name, sa.Text, nullable=False) for name in ("voter", "left", "right", "conversation")),
        sa.Column("score", sa.Float, nullable=False),  # of the left side
        sa.Column("left_length", sa.Integer),
        sa.Column("right_length", sa.Integer),
    ]


battles = sa.Table(
    "battles",
    metadata,
    sa.Column("battle_id", sa.Text, primary_key=True),
    sa.Column("expire_time", sa.Float, index=True),  # null once it has a vote
    sa.Column("document", ProtoJson(Battle), nullable=False),
)

# Append-only. A row has all that rating needs, so a vote that is imported without replies has no row in `battles`.
votes = sa.Table(
    "votes",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("battle_id", sa.Text, nullable=False, unique=True),
    sa.Column("cast_time", sa.Float),  # null unless it counts towards its voter's rate limit
    *_vote_columns(),
    sa.Index("ix_votes_judge", "judge", "number"),
    sa.Index("ix_votes_voter", "voter", "cast_time"),
    sqlite_autoincrement=True,
)

# The rows that an import will add to `votes` and `battles` when its last part arrives.
staged_votes = sa.Table(
    "staged_votes",
    metadata,
    sa.Column("import_id", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("arrival_time", sa.Float, nullable=False),
    sa.Column("id_as_last", sa.Text),  # these two are the ids that the vote would have if its file ended with it
    sa.Column("other_id_as_last", sa.Text),
    sa.Column("document", ProtoJson(Battle)),
    sa.Column("battle_id", sa.Text, nullable=False),
    *_vote_columns(),
)

probe_replies = sa.Table(
    "probe_replies",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),  # a hash of the model, its settings, the probes and the judge
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("score", sa.Float),  # null until it has been judged
)
