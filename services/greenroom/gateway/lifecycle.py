"""The operations that change a submission's status. They need no RPC context, so a workflow's step can call them.

            ┌─────── retry ──────┐
create ► pending ► deployed    failed ─┐
            └─ redeploy ─ inactive ────┴► torndown
"""

import asyncio

from google.protobuf.timestamp_pb2 import Timestamp

from greenroom.core.aio.loops import for_each
from greenroom.core.errors import WrongState
from greenroom.core.names import JobName
from greenroom.gateway.auth.identity import caller_quota
from greenroom.gateway.pipeline.pipeline import Pipeline
from greenroom.gateway.pipeline.stages.registry import PIPELINE, STAGES, add_pipeline_stages, pipeline_of
from greenroom.gateway.submissions import states
from greenroom.gateway.submissions.kinds.registry import kind_of
from greenroom.gateway.submissions.repository import Change, SubmissionRepository
from greenroom.gateway.submissions.states import change_status, require_status
from greenroom.rpc.server import Host
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Event, Stage, Submission

DEPLOYED, FAILED, INACTIVE = Submission.STATUS_DEPLOYED, Submission.STATUS_FAILED, Submission.STATUS_INACTIVE


class Lifecycle:
    def __init__(self, host: Host, submissions: SubmissionRepository, pipeline: Pipeline) -> None:
        self._settings, self._submissions, self._pipeline = host.settings, submissions, pipeline
        self._locks = host.locks("submissions")

    async def create(self, new: Case, request_id: str, request_hash: str, hub_token: str) -> Case:
        """Stores a record from `builder` and starts its pipeline. A repeated `request_id` returns the first record."""

        async def create() -> Case:
            log, quota = [Event(message=f"pending: {_origin(new)}")], caller_quota(self._settings.quota_submissions)
            record = await self._submissions.create(new, request_id, request_hash, log, quota)
            async with self._locks[record.submission.submission_id]:
                return await self._pipeline.start(record, hub_token)

        add_pipeline_stages(new)
        return await asyncio.shield(create())

    async def retry(self, submission_id: str, hub_token: str) -> Case:
        def change(record: Case) -> list[Event]:
            require_status(record.submission, "retried", FAILED)
            failed = STAGES[record.submission.error.stage]
            return _reset_pipeline(record, failed.retry_from or failed.name, "retried")

        return await self._restart(submission_id, change, hub_token)

    async def redeploy(self, submission_id: str) -> Case:
        def change(record: Case) -> list[Event]:
            require_status(record.submission, "redeployed", INACTIVE)
            if problem := states.waived_kl_limit(record):
                raise WrongState(f"{submission_id} cannot be deployed: {problem}")
            record.store_only = False
            return _reset_pipeline(record, "deploy", "redeployed")

        return await self._restart(submission_id, change, hub_token="")

    async def cancel(self, submission_id: str) -> Case:
        """Sets a flag that fails the running stage, and waits until the pipeline has ended."""

        def change(record: Case) -> None:
            require_status(record.submission, "cancelled", Submission.STATUS_PENDING)
            record.cancelled = True

        await self._submissions.update(submission_id, change)
        return await self._submissions.wait_until(submission_id, lambda record: not record.cancelled)

    async def run_background_stage(self, submission_id: str, name: str) -> Case:
        """Starts a background stage afresh, unless it is running."""

        def change(record: Case) -> None:
            require_status(record.submission, "measured", DEPLOYED)
            if not (kind := kind_of(record)).has_stage(name):
                raise WrongState(kind.refusal(name) or f"{submission_id} has no {name} stage")
            if name not in states.active_background_stages(record):
                states.schedule_background_stage(record, name)
                for field in STAGES[name].result_fields:
                    record.submission.ClearField(field)  # type: ignore[arg-type]

        return await self._pipeline.start_background_stages(await self._submissions.update(submission_id, change))

    async def deactivate(self, submission_id: str) -> Case:
        return await self._withdraw(submission_id, "deactivated", [DEPLOYED], INACTIVE)

    async def retire(self, submission_id: str, reason: str, teardown_time: Timestamp) -> Case:
        return await self._withdraw(submission_id, "retired", [DEPLOYED], INACTIVE, reason, teardown_time)

    async def teardown(self, submission_id: str) -> Case:
        allowed = [DEPLOYED, INACTIVE, FAILED]
        return await self._withdraw(submission_id, "torn down", allowed, Submission.STATUS_TORNDOWN)

    async def teardown_retired(self, submission_id: str) -> Case:
        reason = "its grace period after retirement is over"
        return await self._withdraw(submission_id, "torn down", [INACTIVE], Submission.STATUS_TORNDOWN, reason)

    async def resume_all(self) -> None:
        """Finishes what a crash or an unreachable service left undone, for every submission."""

        async def resume(submission_id: str) -> None:
            async with self._locks[submission_id]:
                await self._pipeline.resume(await self._submissions.get(submission_id))

        await for_each(await self._submissions.with_work_left(), resume)

    async def _restart(self, submission_id: str, change: Change, hub_token: str) -> Case:
        async with self._locks[submission_id]:
            quota = caller_quota(self._settings.quota_submissions)
            return await self._pipeline.start(await self._submissions.update(submission_id, change, quota), hub_token)

    async def _withdraw(
        self,
        submission_id: str,
        verb: str,
        allowed: list[Submission.Status.ValueType],
        status: Submission.Status.ValueType,
        reason: str = "",
        teardown_time: Timestamp | None = None,
    ) -> Case:
        """Takes a submission out of service, from one of the `allowed` statuses to `status`."""

        def change(record: Case) -> list[Event]:
            if record.submission.status == status:
                return []
            require_status(record.submission, verb, *allowed)
            for name in states.active_background_stages(record):
                stage = states.find_stage(record, name)
                stage.CopyFrom(Stage(name=name, status=Stage.STATUS_FAILED, attempts=stage.attempts, error=verb))
            record.releasing = True
            record.submission.ClearField("teardown_time")
            record.submission.MergeFrom(Submission(teardown_time=teardown_time))
            return change_status(record, status, reason or f"{verb} on request")

        async with self._locks[submission_id]:
            return await self._pipeline.release(await self._submissions.update(submission_id, change))


def _origin(record: Case) -> str:
    if not record.submission.lineage:
        return "submitted"
    parent = record.submission.lineage[-1]
    return f"submitted from job {parent}" if JobName.matches(parent) else f"resubmitted from {parent}"


def _reset_pipeline(record: Case, first_stage: str, verb: str) -> list[Event]:
    for name in filter(kind_of(record).has_stage, pipeline_of(record)[PIPELINE.index(first_stage) :]):
        states.reset_stage(record, name)
    record.run, record.releasing = record.run + 1, False
    for field in ("teardown_time", "error", "stress_check"):
        record.submission.ClearField(field)
    return change_status(record, Submission.STATUS_PENDING, f"{verb} on request")
