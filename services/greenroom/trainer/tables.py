"""The trainer's tables. A job is stored whole, as an Order; its other columns are for looking it up."""

import functools

import sqlalchemy as sa
from google.protobuf import json_format

from greenroom.core.db.columns import ProtoBytes, ProtoJson
from greenroom.v1.job_pb2 import Worker
from greenroom.v1.submission_pb2 import Event
from greenroom.v1.trainer_pb2 import Order


class CachedOrderJson(ProtoJson[Order]):
    """Parses each version of a job's JSON only once, since workers poll the queue all the time."""

    cache_ok = True

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Order | None:
        return None if value is None else Order.FromString(_wire_format(value))


@functools.lru_cache(maxsize=512)
def _wire_format(document: str) -> bytes:
    return json_format.Parse(document, Order()).SerializeToString()


metadata = sa.MetaData()

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("job_id", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, nullable=False, unique=True),  # the queue's order; renewed with each request
    sa.Column("unsettled", sa.Boolean, nullable=False, index=True),  # queued, running, or with files to release
    sa.Column("document", CachedOrderJson(Order), nullable=False),
    sa.Column("panel", sa.Text, index=True),  # for a panel's base and its chains, the base's job_id
    sa.Column("worker", sa.Text),  # set while the job runs
    sa.Column("heartbeat", ProtoBytes(Order)),  # the lease and progress, if they are newer than in `document`
)

events = sa.Table(
    "job_events",
    metadata,
    sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.job_id"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("document", ProtoBytes(Event), nullable=False),  # as JSON, a long history would take seconds to parse
)

workers = sa.Table(
    "job_workers",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("seen_time", sa.Float, nullable=False),
    sa.Column("document", ProtoBytes(Worker), nullable=False),
)
