"""Stores submissions' records and logs. A record is a `Case`: the public Submission, and what its stages share."""

import time
from collections.abc import Callable, Collection

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.core.db.records import POLL_SECONDS, RecordRepository, Transaction
from greenroom.core.errors import AlreadyExists, Exhausted, WrongState
from greenroom.core.io.proto_json import field_or_none
from greenroom.core.names import SubmissionName
from greenroom.core.progress import Report, ignore_progress
from greenroom.formats.profiles import canonical
from greenroom.gateway.submissions.index import IndexCache
from greenroom.gateway.submissions.kinds.registry import kind_of
from greenroom.gateway.submissions.states import active_background_stages, is_pending
from greenroom.gateway.tables import aliases, events, submissions
from greenroom.stores.artifacts import relocate
from greenroom.stores.store import Store
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.resources_pb2 import Progress
from greenroom.v1.submission_pb2 import Event, Stage, Submission

OUT_OF_SERVICE = (Submission.STATUS_INACTIVE, Submission.STATUS_TORNDOWN)

Change = Callable[[Case], list[Event] | None]
"""Edits a record, and returns the events to log."""


class SubmissionRepository(RecordRepository[Case]):
    def __init__(self, database: Database, store: Store) -> None:
        super().__init__(database, submissions.c.packed, events)
        self._store, self.index = store, IndexCache(database).current
        self._cache: dict[str, tuple[Case, float]] = {}  # with the expiry time, by the name that was asked for
        self._progress: dict[tuple[str, str, int], Progress] = {}  # by submission, stage and attempt

    def on_load(self, record: Case) -> Case:
        submission = record.submission
        relocate(self._store, submission.artifact)
        for stage in submission.stages if self._progress else ():
            progress = self._progress.get((submission.submission_id, stage.name, stage.attempts))
            if progress and stage.status == Stage.STATUS_RUNNING:
                stage.progress.CopyFrom(progress)
        return record

    def on_change(self, record_id: str) -> None:
        # A new dict, so that a read in progress puts its outdated result into the old one.
        self._cache = {k: entry for k, entry in self._cache.items() if entry[0].submission.submission_id != record_id}
        super().on_change(record_id)

    def clear_cache(self) -> None:
        self._cache = {}

    def show_progress(self, submission_id: str, stage: Stage, progress: Progress | None) -> None:
        """Shows a running stage's progress to this process's readers, with no write. None stops showing it."""
        key = submission_id, stage.name, stage.attempts
        if progress is None:
            self._progress.pop(key, None)
        else:
            self._progress[key] = progress
            super().on_change(submission_id)

    async def get(self, name: str) -> Case:
        """Takes a submission's name, its id or an alias."""

        def load(connection: sa.Connection) -> Case | None:
            alias = sa.select(aliases.c.submission_id).filter_by(alias_id=key)
            target = None if SubmissionName.matches(key) else connection.scalar(alias)
            return Transaction(self, connection).load(target or key)

        key = SubmissionName(name).id
        if (record := await self.database.read(load)) is None:
            raise (await self.index()).not_found(key)
        return record

    async def id_of(self, name: str) -> str:
        return (await self.get(name)).submission.submission_id

    async def get_cached(self, name: str) -> Case:
        """A shared record that must not be edited. Another process's change takes up to POLL_SECONDS to show."""
        if name not in (cache := self._cache) or cache[name][1] < time.monotonic():
            cache[name] = await self.get(name), time.monotonic() + POLL_SECONDS
        return cache[name][0]

    async def wait_until(
        self, submission_id: str, is_done: Callable[[Case], bool], report: Report = ignore_progress
    ) -> Case:
        """Returns the record once `is_done` holds for it. Meanwhile, reports the running stage's progress."""
        async for record in self.watch(submission_id):
            if is_done(record):
                return record
            stage = next((stage for stage in record.submission.stages if stage.status == Stage.STATUS_RUNNING), Stage())
            report(f"{submission_id}: {stage.name or 'pending'}", stage.progress.done, stage.progress.total)
        raise (await self.index()).not_found(submission_id)

    async def find_equal(self, new: Case, statuses: Collection[Submission.Status.ValueType]) -> Case | None:
        """The latest submission, in one of these statuses, of the same model and settings as a preflighted record."""
        versions = await self.select(submissions.c.slug == kind_of(new).slug())
        equal = (record for record in reversed(versions) if _recipe(record) == _recipe(new))
        return next((record for record in equal if record.submission.status in statuses), None)

    async def with_work_left(self) -> list[str]:
        """The ids of the submissions that have a stage to run or something to release."""
        query = sa.select(submissions.c.submission_id).where(submissions.c.unsettled)
        return await self.database.read(lambda connection: [*connection.scalars(query)])

    async def create(
        self, record: Case, request_id: str, request_hash: str, log: list[Event], quota: int | None = None
    ) -> Case:
        """Stores a record as its model's next version, or returns the one that the same request has made."""

        def insert(transaction: Transaction[Case]) -> Case:
            repeated = submissions.select().filter_by(request_id=request_id)
            if request_id and (row := transaction.connection.execute(repeated).first()):
                if row.request_hash != request_hash:
                    raise AlreadyExists(f"request_id {request_id} was used for another request: {row.submission_id}")
                return self.on_load(row.packed)
            submission, slug = record.submission, kind_of(record).slug()
            version = transaction.next_value(submissions.c.version, submissions.c.slug == slug)
            name = SubmissionName(f"{slug}_v{version}")
            submission.name, submission.submission_id = name, name.id
            submission.model_name = record.spec.model_name or name.id
            submission.display_name = record.spec.display_name or submission.model_name
            _check_quota(transaction.connection, record, quota)
            keys = {"slug": slug, "version": version, "request_id": request_id or None, "request_hash": request_hash}
            transaction.insert(name.id, record, **keys, **_columns(transaction, record))
            transaction.append(name.id, log, submission.trace_id)
            return record

        return await self.write(insert)

    async def update(self, submission_id: str, change: Change, quota: int | None = None) -> Case:
        """Applies a change and logs its events, in one transaction."""

        def apply(transaction: Transaction[Case]) -> Case | None:
            if record := transaction.load(submission_id):
                status = record.submission.status
                transaction.append(submission_id, change(record) or [], record.submission.trace_id)
                if record.submission.status != status and record.submission.status in OUT_OF_SERVICE:
                    _require_no_alias(transaction.connection, submission_id)
                _check_quota(transaction.connection, record, quota)
                record.submission.update_time.GetCurrentTime()
                transaction.update(submission_id, record, **_columns(transaction, record))
            return record

        if (record := await self.write(apply)) is None:
            raise (await self.index()).not_found(submission_id)
        return record


def _recipe(record: Case) -> tuple[object, ...]:
    """What a submission is made from. Unlike its fingerprint, it is known before the weights are quantized."""
    spec, submission = record.spec, record.submission
    weights = record.source, submission.model_revision, canonical(spec.profile), spec.max_kl, [*spec.calibration]
    reward = submission.reward_used, spec.reward_formatter, spec.reward_max_input_tokens, spec.reward_label
    prompt = field_or_none(submission, "formatter"), submission.chat_template_kwargs
    return weights, reward, prompt, submission.generation_params, submission.engine


def _columns(transaction: Transaction[Case], record: Case) -> dict[str, object]:
    is_charged = (
        is_pending(record) and not record.store_only
    ) or record.submission.status == Submission.STATUS_DEPLOYED
    return {
        "unsettled": record.releasing or is_pending(record) or bool(active_background_stages(record)),
        "charged_to": record.submission.developer_uid if is_charged else None,
        "change": transaction.next_value(submissions.c.change),
    }


def _check_quota(connection: sa.Connection, record: Case, quota: int | None) -> None:
    if quota is None or record.store_only:  # it will use no predictor
        return
    developer = record.submission.developer_uid
    others = submissions.c.charged_to == developer, submissions.c.submission_id != record.submission.submission_id
    charged = [record, *connection.scalars(sa.select(submissions.c.packed).where(*others))]
    if (deployments := sum(len(kind_of(each).templates()) for each in charged)) > quota:
        blends = ", and a blend counts once for each member" if deployments > len(charged) else ""
        raise Exhausted(f"{developer} may have {quota} submissions pending or deployed{blends}; deactivate one first")


def _require_no_alias(connection: sa.Connection, submission_id: str) -> None:
    """Applications call an alias, so its target must stay in service."""
    if names := sorted(connection.scalars(sa.select(aliases.c.alias_id).filter_by(submission_id=submission_id))):
        which = f"the alias {names[0]} points" if len(names) == 1 else f"the aliases {', '.join(names)} point"
        advice = f"move it first, with `greenroom alias promote` or `rollback`, or `greenroom alias rm {names[0]}`"
        raise WrongState(f"{which} to {submission_id}, so it must stay in service; {advice}")
