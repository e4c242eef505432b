"""The gateway's tables. A record is stored whole, as one message. The other columns are for looking it up."""

import sqlalchemy as sa

from greenroom.core.db.columns import ProtoBytes, ProtoJson
from greenroom.v1.access_pb2 import Token
from greenroom.v1.alias_pb2 import Alias
from greenroom.v1.evaluation_pb2 import Transcript
from greenroom.v1.evaluation_run_pb2 import EvaluationRun, PlayedReply, Suite
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Event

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
    sa.Column("packed", ProtoBytes(Case), nullable=False, server_default=""),
    sa.Column("charged_to", sa.Text, index=True),  # its developer, while it counts against their quota
    sa.Column("change", sa.BigInteger, nullable=False, server_default="0", index=True),  # rises with every write
)

events = sa.Table(
    "submission_events",
    metadata,
    sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.submission_id"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("document", ProtoJson(Event), nullable=False),
)

aliases = sa.Table(
    "aliases",
    metadata,
    sa.Column("alias_id", sa.Text, primary_key=True),
    sa.Column("submission_id", sa.Text, nullable=False),
    sa.Column("document", ProtoJson(Alias), nullable=False),
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("token_id", sa.Text, primary_key=True),
    sa.Column("secret_hash", sa.Text, nullable=False, unique=True),
    sa.Column("document", ProtoBytes(Token), nullable=False),  # without its secret
)

# Challenges whose outcome no caller has received yet. A repeated request joins the one that it finds here.
open_challenges = sa.Table(
    "open_challenges",
    metadata,
    sa.Column("request_hash", sa.Text, primary_key=True),
    sa.Column("workflow_id", sa.Text, nullable=False),
)

evaluations = sa.Table(
    "evaluations",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("eval_id", sa.Text, nullable=False, unique=True),
    sa.Column("request_hash", sa.Text, nullable=False),
    sa.Column("is_running", sa.Boolean, nullable=False, index=True),
    sa.Column("document", ProtoBytes(EvaluationRun), nullable=False),
)

# Apart from the record, which is rewritten every second while the evaluation runs.
suites = sa.Table(
    "evaluation_suites",
    metadata,
    sa.Column("eval_id", sa.Text, sa.ForeignKey("evaluations.eval_id"), primary_key=True),
    sa.Column("document", ProtoBytes(Suite), nullable=False),
)

evaluation_events = sa.Table(
    "evaluation_events",
    metadata,
    sa.Column("eval_id", sa.Text, sa.ForeignKey("evaluations.eval_id"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("document", ProtoJson(Event), nullable=False),
)

transcripts = sa.Table(
    "evaluation_transcripts",
    metadata,
    sa.Column("eval_id", sa.Text, sa.ForeignKey("evaluations.eval_id"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("document", ProtoBytes(Transcript), nullable=False),
)

# Which models have been evaluated against each other, for promotions to look up. Each row is a `Pairing`.
pairings = sa.Table(
    "evaluation_pairings",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("eval_id", sa.Text, sa.ForeignKey("evaluations.eval_id"), nullable=False),
    sa.Column("model", sa.Text, nullable=False, index=True),
    sa.Column("other", sa.Text, nullable=False),
    sa.Column("is_candidate", sa.Boolean, nullable=False),
    sa.Column("num_scenes", sa.Integer, nullable=False),
    sa.Column("regression", sa.Text, nullable=False),
)

# The key is a hash of the model's weights and settings, the scene and the seed. Evaluations share these rows.
played_replies = sa.Table(
    "played_replies",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("turn", sa.Integer, primary_key=True),
    sa.Column("document", ProtoBytes(PlayedReply), nullable=False),
)

# The key is a hash of the judge's title, the conversation and the reply.
reply_scores = sa.Table(
    "reply_scores",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("score", sa.Float, nullable=False),
)

# Has one row from the mesh's first start with an admin token until `greenroom home open`.
closed = sa.Table("closed", metadata, sa.Column("is_closed", sa.Boolean, primary_key=True))
