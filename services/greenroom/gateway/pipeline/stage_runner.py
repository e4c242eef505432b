"""Runs one stage of a submission, with its retries, its cancellation, its progress, its log and its span."""

import asyncio
import contextlib
import functools
import logging
import time

import grpc

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.aio.tasks import interrupted_by
from greenroom.core.errors import Aborted, GreenroomError, Unavailable
from greenroom.core.telemetry.setup import DURATION_BUCKETS, span_context
from greenroom.gateway.pipeline.stages.base import StageContext, StageDefinition
from greenroom.gateway.pipeline.stages.registry import pipeline_of
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.submissions.states import UNFINISHED, StageResult, find_stage, is_current_attempt, may_run
from greenroom.gateway.workflows import UNTIL_AVAILABLE
from greenroom.rpc.server import Host
from greenroom.rpc.status import to_error
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.resources_pb2 import Fault, Progress
from greenroom.v1.submission_pb2 import Event, Failure, Stage
from greenroom.workers.devices import Device

SAVE_PROGRESS_SECONDS = 5  # how far other replicas may lag behind a running stage's count

log = logging.getLogger(__name__)


class StageRunner:
    def __init__(self, host: Host, submissions: SubmissionRepository, devices: list[Device]) -> None:
        self._host, self._submissions, self._devices = host, submissions, devices
        self._retries = RetryPolicy.for_restarts(host.settings)
        self._duration = host.telemetry.meter.create_histogram(
            "greenroom.stage.duration",
            "s",
            "How long stages took",
            explicit_bucket_boundaries_advisory=DURATION_BUCKETS,
        )
        self.hub_tokens: dict[str, str] = {}  # of pending submissions. They are never stored

    async def run(self, submission_id: str, stage: StageDefinition) -> bool:
        """Runs a stage unless it has ended, and returns whether it succeeded. The record has the error if not."""
        record = await self._submissions.get(submission_id)
        if not (stage.is_background or stage.name in pipeline_of(record)):
            return True
        status = find_stage(record, stage.name).status
        for attempt in range(1, self._host.settings.max_attempts + 1):
            if status not in UNFINISHED:
                break
            await asyncio.sleep(self._retries.delay(attempt - 1) if attempt > 1 else 0)
            status = await self._attempt(submission_id, stage, attempt)
        return status == Stage.STATUS_DONE

    async def _attempt(self, submission_id: str, stage: StageDefinition, attempt: int) -> Stage.Status.ValueType:
        name = stage.name
        record = await self._submissions.update(submission_id, functools.partial(_mark_started, name))
        if not may_run(record, name):
            return find_stage(record, name).status
        start = time.perf_counter()
        outcome: StageResult | GreenroomError
        try:
            parent = span_context(record.submission.trace_id, record.root_span_id)
            with self._host.telemetry.tracer.start_as_current_span(name, parent) as span:
                outcome = await self._run_until_cancelled(record, stage)
                span.set_attributes({"submission_id": submission_id, "cached": outcome.cached})
        except GreenroomError as error:
            outcome = error
        seconds, has_failed = time.perf_counter() - start, isinstance(outcome, GreenroomError)
        self._duration.record(seconds, {"stage": name, "outcome": "failed" if has_failed else "done"})
        will_retry = isinstance(outcome, GreenroomError) and self._retries.allows(outcome, attempt)
        mark_ended = functools.partial(_mark_ended, stage, record, outcome, seconds, will_retry)
        latest = await self._submissions.update(submission_id, mark_ended)
        if latest.background_runs.get(name) != record.background_runs.get(name):  # a new workflow runs it
            return Stage.STATUS_FAILED
        if not stage.is_background and find_stage(latest, name).attempts != find_stage(record, name).attempts:
            # Another gateway has taken over, so its attempt decides.
            latest = await self._submissions.wait_until(
                submission_id, lambda current: find_stage(current, name).status not in UNFINISHED
            )
        return find_stage(latest, name).status

    async def _run_until_cancelled(self, record: Case, stage: StageDefinition) -> StageResult:
        """The work does not need the gateway's database, so it continues while that is unavailable."""
        submissions, submission_id = self._submissions, record.submission.submission_id
        started, activity, save_time = find_stage(record, stage.name), "", 0.0

        async def on_progress(progress: Progress) -> None:
            nonlocal activity, save_time
            submissions.show_progress(submission_id, started, progress)
            if (is_new := progress.activity != activity) or time.monotonic() > save_time:
                activity, save_time = progress.activity, time.monotonic() + SAVE_PROGRESS_SECONDS
                save = functools.partial(_save_progress, stage.name, record, progress, is_new)
                with contextlib.suppress(Unavailable):
                    await submissions.update(submission_id, save)

        def is_cancelled(latest: Case) -> bool:
            return latest.cancelled or not is_current_attempt(latest, record, stage.name)

        async def cancellation() -> Exception:
            await UNTIL_AVAILABLE.call_async(lambda: submissions.wait_until(submission_id, is_cancelled))
            return Aborted("cancelled on request")

        hub_token = self.hub_tokens.get(submission_id, "")
        context = StageContext(record, self._host, self._devices, submissions, hub_token, on_progress)
        try:
            async with interrupted_by(cancellation):
                return await stage.run(context)
        except Exception as cause:
            if not isinstance(cause, GreenroomError | grpc.RpcError):
                log.exception("%s of %s failed", stage.name, submission_id)
            raise to_error(cause) from None
        finally:
            submissions.show_progress(submission_id, started, None)


def _mark_started(name: str, record: Case) -> list[Event]:
    if not may_run(record, name):
        return []
    stage = find_stage(record, name)
    stage.CopyFrom(Stage(name=name, status=Stage.STATUS_RUNNING, attempts=stage.attempts + 1))
    return [Event(stage=name, message="started" if stage.attempts == 1 else f"started, attempt {stage.attempts}")]


def _save_progress(name: str, at_start: Case, progress: Progress, is_new_activity: bool, record: Case) -> list[Event]:
    if not is_current_attempt(record, at_start, name):
        return []
    find_stage(record, name).progress.CopyFrom(progress)
    is_logged = is_new_activity and progress.activity.startswith(("waiting", "restarting"))
    return [Event(stage=name, message=progress.activity)] if is_logged else []


def _mark_ended(
    definition: StageDefinition,
    edited: Case,
    outcome: StageResult | GreenroomError,
    seconds: float,
    will_retry: bool,
    record: Case,
) -> list[Event]:
    """Saves the outcome of an attempt. `edited` is the record that the stage was given, with its edits."""
    if not is_current_attempt(record, edited, name := definition.name):
        return []
    if not definition.is_background:
        edited.cancelled = record.cancelled  # the only field that others change while a submission is pending
        record.CopyFrom(edited)
    stage = find_stage(record, name)
    stage.ClearField("progress")
    if will_retry:
        return [Event(stage=name, level="warning", message=f"{outcome}; trying again")]
    stage.seconds = seconds
    if isinstance(outcome, GreenroomError):
        stage.status = Stage.STATUS_FAILED
        if definition.is_background:
            stage.error = str(outcome)
        else:
            faults = [Fault(field=field, description=description) for field, description in outcome.faults]
            record.submission.error.CopyFrom(Failure(stage=name, message=str(outcome), faults=faults))
        return [Event(stage=name, level="error", message=str(outcome))]
    stage.status, stage.cached = Stage.STATUS_DONE, outcome.cached
    done = Event(stage=name, message=f"{'cached' if outcome.cached else 'done'} in {seconds:.2f} s: {outcome.summary}")
    return [done, Event(stage=name, level="warning", message=outcome.warning)] if outcome.warning else [done]
