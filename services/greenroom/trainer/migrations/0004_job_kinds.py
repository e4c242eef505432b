"""Stores each job's kind in its document, and adds the columns `worker` and `heartbeat`."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("worker", sa.Text))
    op.add_column("jobs", sa.Column("heartbeat", sa.LargeBinary))
    jobs, connection = sa.table("jobs", sa.column("job_id"), sa.column("document")), op.get_bind()
    for job_id, document in connection.execute(jobs.select()).all():
        order = json.loads(document)
        if "chain" in order:
            order["kind"] = "chain" if order["chain"].get("numRounds") else "panel_base"
        else:
            order["kind"] = "train" if "spec" in order["job"] else "merge"
        connection.execute(jobs.update().filter_by(job_id=job_id).values(document=json.dumps(order)))
