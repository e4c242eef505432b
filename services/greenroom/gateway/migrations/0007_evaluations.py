"""Evaluations, and the replies and scores that they share."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "evaluations",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("eval_id", sa.Text, nullable=False, unique=True),
        sa.Column("request_hash", sa.Text, nullable=False),
        sa.Column("is_running", sa.Boolean, nullable=False, index=True),
        sa.Column("document", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "evaluation_suites",
        sa.Column("eval_id", sa.Text, sa.ForeignKey("evaluations.eval_id"), primary_key=True),
        sa.Column("document", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "evaluation_events",
        sa.Column("eval_id", sa.Text, sa.ForeignKey("evaluations.eval_id"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("document", sa.Text, nullable=False),
    )
    op.create_table(
        "evaluation_transcripts",
        sa.Column("eval_id", sa.Text, sa.ForeignKey("evaluations.eval_id"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("document", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "evaluation_pairings",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("eval_id", sa.Text, sa.ForeignKey("evaluations.eval_id"), nullable=False),
        sa.Column("model", sa.Text, nullable=False, index=True),
        sa.Column("other", sa.Text, nullable=False),
        sa.Column("is_candidate", sa.Boolean, nullable=False),
        sa.Column("num_scenes", sa.Integer, nullable=False),
        sa.Column("regression", sa.Text, nullable=False),
    )
    op.create_table(
        "played_replies",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("turn", sa.Integer, primary_key=True),
        sa.Column("document", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "reply_scores",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("score", sa.Float, nullable=False),
    )
