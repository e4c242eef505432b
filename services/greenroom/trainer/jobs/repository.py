"""Stores jobs and their logs.

Most reports from a worker only renew its lease or show progress. Those write the small column `heartbeat` instead of
the job's JSON, and every read merges the two.
"""

import copy

import sqlalchemy as sa
from google.protobuf.field_mask_pb2 import FieldMask

from greenroom.core.db.database import Database
from greenroom.core.db.records import RecordRepository, Transaction
from greenroom.core.errors import BadInput, NotFound
from greenroom.core.names import JobName, uri_to_path
from greenroom.stores.artifacts import relocate
from greenroom.stores.store import Store
from greenroom.trainer.jobs.kinds.registry import kind_of
from greenroom.trainer.jobs.records import Change, is_active
from greenroom.trainer.tables import events, jobs
from greenroom.v1.job_pb2 import Job
from greenroom.v1.trainer_pb2 import Order

HEARTBEAT = FieldMask(paths=["renew_time", "recorded", "job.progress", "job.seconds", "job.update_time"])
QUEUE = "queue"  # `changes(QUEUE)` wakes only when some job's status changes
Condition = sa.ColumnElement[bool]


class JobRepository(RecordRepository[Order]):
    def __init__(self, database: Database, store: Store) -> None:
        super().__init__(database, jobs.c.document, events)
        self._store = store

    def on_load(self, record: Order) -> Order:
        job = record.job
        relocate(self._store, job.artifact, job.adapter, *(checkpoint.artifact for checkpoint in job.checkpoints))
        if job.artifact.uri:
            job.output = uri_to_path(job.artifact.uri)
        return record

    async def select(self, *conditions: Condition, limit: int | None = None) -> list[Order]:
        return await self.database.read(lambda connection: self._load(connection, *conditions, limit=limit))

    async def find(self, record_id: str) -> Order | None:
        return next(iter(await self.select(jobs.c.job_id == record_id)), None)

    async def newest(self, count: int, before: int, *conditions: Condition) -> list[tuple[int, Order]]:
        page = await super().newest(count, before, *conditions)
        running = {order.job.job_id: order for order in await self.with_work_left(jobs.c.heartbeat.is_not(None))}
        return [(number, running.get(order.job.job_id, order)) for number, order in page]

    async def with_work_left(self, *conditions: Condition) -> list[Order]:
        """The jobs that are queued, running, or have files to release, in the queue's order."""
        return await self.select(jobs.c.unsettled, *conditions)

    async def get(self, name: JobName) -> Order:
        """Finds a job by its id, or by the start of its id."""
        has_prefix = jobs.c.job_id.between(name.id, f"{name.id}g")
        match await self.select(has_prefix, limit=2) if JobName.matches(name) else []:
            case [order]:
                return order
            case []:
                raise NotFound(f"there is no job {name.id}; `greenroom ls` lists them")
        raise BadInput(f"the ids of several jobs start with {name.id}; give more of it")

    async def update(self, job_id: str, change: Change, initial: Order | None = None) -> Order:
        """Applies a change and logs its events in one transaction. With `initial`, creates or replaces the job."""

        def apply(transaction: Transaction[Order]) -> Order:
            (stored,) = self._load(transaction.connection, jobs.c.job_id == job_id) or [Order()]
            order = copy.deepcopy(initial or stored)
            new_events = kind_of(order).apply(change, order, transaction)
            order.job.update_time.GetCurrentTime()
            _save(transaction, stored, order)
            transaction.append(job_id, new_events, order.job.trace_id)
            transaction.changed_ids |= {job_id} if order.job.status == stored.job.status else {job_id, QUEUE}
            return order

        return await self.write(apply)

    async def clear_log(self, job_id: str) -> None:
        await self.database.write(lambda connection: connection.execute(events.delete().filter_by(job_id=job_id)))

    def _load(self, connection: sa.Connection, *conditions: Condition, limit: int | None = None) -> list[Order]:
        query = sa.select(jobs.c.document, jobs.c.heartbeat).where(*conditions).order_by(jobs.c.number).limit(limit)
        return [self.on_load(_with_heartbeat(order, heartbeat)) for order, heartbeat in connection.execute(query)]


def _with_heartbeat(order: Order, source: Order | None) -> Order:
    if source:
        HEARTBEAT.MergeMessage(source, order, replace_message_field=True)
    return order


def _save(transaction: Transaction[Order], stored: Order, order: Order) -> None:
    job = order.job
    worker = job.worker if job.status == Job.STATUS_RUNNING else None
    if worker and _with_heartbeat(stored, order) == order:
        heartbeat = _with_heartbeat(Order(), order)
        transaction.connection.execute(jobs.update().filter_by(job_id=job.job_id).values(heartbeat=heartbeat))
        return
    columns: dict[str, object] = {"worker": worker, "heartbeat": None, "panel": kind_of(order).parent_id(order)}
    if job.request_time != stored.job.request_time:
        columns["number"] = transaction.next_value(jobs.c.number)
    write = transaction.update if stored.job.job_id else transaction.insert
    write(job.job_id, order, unsettled=is_active(job) or order.releasing, **columns)
