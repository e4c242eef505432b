"""Stores evaluations: their records and logs, their scenes, their transcripts and the regressions that they found."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.core.db.records import RecordRepository, Transaction
from greenroom.core.errors import Exhausted, NotFound
from greenroom.core.names import EvaluationName
from greenroom.gateway.tables import evaluation_events, evaluations, pairings, suites, transcripts
from greenroom.v1.evaluation_pb2 import Evaluation, Scene, Transcript
from greenroom.v1.evaluation_run_pb2 import EvaluationRun, Suite
from greenroom.v1.submission_pb2 import Event

Change = Callable[[EvaluationRun], list[Event] | None]
"""Edits a record, and returns the events to log."""


class Pairing(NamedTuple):
    """One model's outcome against another. Models are named by their fingerprints, so that twins share it."""

    model: str
    other: str
    is_candidate: bool  # whether `model` was the candidate, and `other` the baseline
    num_scenes: int
    regression: str  # how `model` is worse; empty if it is not


class EvaluationRepository(RecordRepository[EvaluationRun]):
    def __init__(self, database: Database) -> None:
        super().__init__(database, evaluations.c.document, evaluation_events)

    async def get(self, name: str) -> EvaluationRun:
        if (record := await self.find(eval_id := EvaluationName(name).id)) is None:
            raise NotFound(f"there is no evaluation {eval_id}; `greenroom ls` lists them")
        return record

    async def owner(self, name: str) -> str:
        return (await self.get(name)).evaluation.developer_uid

    async def running(self) -> list[EvaluationRun]:
        return await self.select(evaluations.c.is_running)

    async def wait_until(self, eval_id: str, is_done: Callable[[EvaluationRun], bool]) -> EvaluationRun:
        return await anext(record async for record in self.watch(eval_id) if is_done(record))

    async def check_quota(self, user: str, quota: int | None) -> None:
        await self.database.read(lambda connection: _check_quota(connection, Evaluation(developer_uid=user), quota))

    async def create(
        self, record: EvaluationRun, scenes: Sequence[Scene], request_hash: str, quota: int | None
    ) -> EvaluationRun:
        """Stores a new record. If the same request is still running, returns its record instead."""

        def insert(transaction: Transaction[EvaluationRun]) -> EvaluationRun:
            same = sa.select(evaluations.c.document).filter_by(request_hash=request_hash, is_running=True)
            running: EvaluationRun | None = transaction.connection.scalar(same)
            if running:
                return running
            evaluation = record.evaluation
            _check_quota(transaction.connection, evaluation, quota)
            transaction.insert(evaluation.eval_id, record, request_hash=request_hash, is_running=True)
            transaction.connection.execute(
                suites.insert().values(eval_id=evaluation.eval_id, document=Suite(scenes=scenes))
            )
            transaction.append(evaluation.eval_id, [Event(message="running: created")], evaluation.trace_id)
            return record

        return await self.write(insert)

    async def update(self, eval_id: str, change: Change, quota: int | None = None) -> EvaluationRun:
        """Applies a change and logs its events, in one transaction."""

        def apply(transaction: Transaction[EvaluationRun]) -> EvaluationRun:
            record = transaction.load(eval_id)
            assert record, "evaluations are not deleted"
            transaction.append(eval_id, change(record) or [], record.evaluation.trace_id)
            _check_quota(transaction.connection, record.evaluation, quota)
            record.evaluation.update_time.GetCurrentTime()
            transaction.update(eval_id, record, is_running=is_running(record))
            return record

        return await self.write(apply)

    async def scenes(self, eval_id: str) -> list[Scene]:
        query = sa.select(suites.c.document).filter_by(eval_id=eval_id)
        return await self.database.read(lambda connection: [*connection.execute(query).scalar_one().scenes])

    async def save_transcripts(self, eval_id: str, first_number: int, documents: Sequence[Transcript]) -> None:
        """Stores one model's transcripts under consecutive numbers, replacing those of an earlier run."""
        rows = [{"eval_id": eval_id, "number": n, "document": d} for n, d in enumerate(documents, first_number)]
        earlier = transcripts.c.number.between(first_number, first_number + len(rows) - 1)

        def replace(connection: sa.Connection) -> None:
            connection.execute(transcripts.delete().filter_by(eval_id=eval_id).where(earlier))
            connection.execute(transcripts.insert(), rows)

        await self.database.write(replace)

    async def transcripts(self, eval_id: str, count: int, after: int) -> list[tuple[int, Transcript]]:
        query = sa.select(transcripts.c.number, transcripts.c.document).filter_by(eval_id=eval_id)
        query = query.where(transcripts.c.number > after).order_by(transcripts.c.number).limit(count)
        return await self.database.read(lambda connection: [(row[0], row[1]) for row in connection.execute(query)])

    async def save_pairings(self, eval_id: str, found: Sequence[Pairing]) -> None:
        def replace(connection: sa.Connection) -> None:
            connection.execute(pairings.delete().filter_by(eval_id=eval_id))
            for pairing in found:
                connection.execute(pairings.insert().values(eval_id=eval_id, **pairing._asdict()))

        await self.database.write(replace)

    async def regression(self, model: str, incumbent: str) -> str:
        """The latest regression on record that keeps one model from replacing another, or an empty string.

        One against a third model counts too, unless the two have met directly on at least as many scenes.
        """
        query = pairings.select().filter_by(model=model).order_by(pairings.c.number.desc())
        rows = await self.database.read(lambda connection: connection.execute(query).all())
        direct = [row for row in rows if row.other == incumbent]
        direct_scenes = max((row.num_scenes for row in direct), default=0)
        relevant = direct + [row for row in rows if row.is_candidate and row.num_scenes > direct_scenes]
        return next((f"{row.eval_id} found it {row.regression}" for row in relevant if row.regression), "")


def is_running(record: EvaluationRun) -> bool:
    return record.evaluation.status == Evaluation.STATUS_RUNNING


def _check_quota(connection: sa.Connection, evaluation: Evaluation, quota: int | None) -> None:
    if quota is None:
        return
    others = sa.select(evaluations.c.document).where(
        evaluations.c.is_running, evaluations.c.eval_id != evaluation.eval_id
    )
    user = evaluation.developer_uid
    if sum(other.evaluation.developer_uid == user for other in connection.scalars(others)) >= quota:
        raise Exhausted(f"{user} may have {quota} evaluations running; wait for one, or cancel it")
