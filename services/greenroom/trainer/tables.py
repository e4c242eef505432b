"""The trainer's tables. An order is stored whole; the other columns are what it is looked up by."""

import sqlalchemy as sa

metadata = sa.MetaData()

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("job_id", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, nullable=False, unique=True),  # rises whenever the job is asked for
    sa.Column("unsettled", sa.Boolean, nullable=False, index=True),  # queued, running or releasing
    sa.Column("document", sa.Text, nullable=False),  # an Order, as proto JSON
    sa.Column("panel", sa.Text, index=True),  # for a panel's base and its chains, the base's job_id
)

events = sa.Table(
    "job_events",
    metadata,
    sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.job_id"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("document", sa.LargeBinary, nullable=False),  # an Event. A long history would take seconds as JSON
)

workers = sa.Table(
    "job_workers",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("seen_time", sa.Float, nullable=False),
    sa.Column("document", sa.LargeBinary, nullable=False),  # a Worker
)
