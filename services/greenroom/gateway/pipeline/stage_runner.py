"""Running one stage: its span, its progress, its log lines, its retries and its cancellation."""

import asyncio
import contextlib
import functools
import logging
import time

import grpc

from greenroom.core.aio import retries
from greenroom.core.aio.tasks import stop
from greenroom.core.errors import Aborted, GreenroomError, Unavailable
from greenroom.core.telemetry.setup import SECONDS, under
from greenroom.gateway.pipeline.post_deploy import PostDeployStages
from greenroom.gateway.pipeline.stages import Outcome, Stages
from greenroom.gateway.submissions.repository import POLL_SECONDS, SubmissionRepository
from greenroom.gateway.submissions.states import STAGES, UNFINISHED, is_current, stage
from greenroom.rpc.server import Host
from greenroom.rpc.status import to_error
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.resources_pb2 import Fault, Progress
from greenroom.v1.submission_pb2 import Event, Failure, Stage

log = logging.getLogger(__name__)


class StageRunner:
    def __init__(self, host: Host, cases: SubmissionRepository, stages: Stages, background: PostDeployStages) -> None:
        self._settings, self._tracer, self._cases = host.settings, host.telemetry.tracer, cases
        self._stages, self._background = stages, background
        self._duration = host.telemetry.meter.create_histogram(
            "greenroom.stage.duration", "s", "How long stages took", explicit_bucket_boundaries_advisory=SECONDS
        )

    async def run(self, submission_id: str, name: str) -> bool:
        """Whether the stage is done. If not, the record has the error."""
        # The record can be a step ahead of DBOS after a crash, and a retry is a new workflow.
        status = stage(await self._cases.get(submission_id), name).status
        for attempt in range(1, self._settings.max_attempts + 1):
            if status in (Stage.STATUS_DONE, Stage.STATUS_FAILED):
                break
            await asyncio.sleep(retries.pause(self._settings, attempt) if attempt > 1 else 0)
            status = await self._attempt(submission_id, name, is_last=attempt == self._settings.max_attempts)
        return status == Stage.STATUS_DONE

    async def _attempt(self, submission_id: str, name: str, is_last: bool) -> Stage.Status.ValueType:
        case = await self._cases.update(submission_id, functools.partial(_begin, name))
        if not is_current(case, case, name):
            return stage(case, name).status
        start = time.perf_counter()
        outcome: Outcome | GreenroomError
        try:
            with self._tracer.start_as_current_span(name, under(case.submission.trace_id, case.root_span_id)) as span:
                outcome = await self._unless_cancelled(case, name)
                span.set_attributes({"submission_id": submission_id, "cached": outcome.cached})
        except GreenroomError as error:
            outcome = error
        seconds = time.perf_counter() - start
        self._duration.record(seconds, {"stage": name, "outcome": "done" if isinstance(outcome, Outcome) else "failed"})
        ended = await self._cases.update(submission_id, functools.partial(_end, name, case, outcome, seconds, is_last))
        if name in STAGES and stage(ended, name).attempts != stage(case, name).attempts:  # it is another's to finish
            rows = (stage(latest, name) async for latest in self._cases.watch(submission_id))
            return await anext(row.status async for row in rows if row.status not in UNFINISHED)
        return stage(ended, name).status if _is_same_run(ended, case, name) else Stage.STATUS_FAILED

    async def _unless_cancelled(self, case: Case, name: str) -> Outcome:
        submission_id = case.submission.submission_id

        # The work does not need our database, so it goes on while that is away.
        async def on_progress(progress: Progress) -> None:
            with contextlib.suppress(Unavailable):
                await self._cases.update(submission_id, functools.partial(_progress, name, case, progress))

        async def cancellation() -> Outcome:
            while True:
                with contextlib.suppress(Unavailable):
                    async for latest in self._cases.watch(submission_id):
                        if latest.cancelled or not is_current(latest, case, name):
                            raise Aborted("cancelled on request")
                await asyncio.sleep(POLL_SECONDS)

        tasks = [
            asyncio.create_task(getattr(self._stages if name in STAGES else self._background, name)(case, on_progress)),
            asyncio.create_task(cancellation()),
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            outcome: Outcome = next(task for task in tasks if task.done()).result()
            return outcome
        except Exception as cause:
            if not isinstance(cause, GreenroomError | grpc.RpcError):
                log.exception("%s of %s failed", name, submission_id)
            raise to_error(cause) from None
        finally:
            await stop(*tasks)


def _is_same_run(case: Case, began: Case, name: str) -> bool:
    return case.background_runs.get(name) == began.background_runs.get(name)


def _begin(name: str, case: Case) -> list[Event]:
    if not is_current(case, case, name):
        return []
    row = stage(case, name)
    row.CopyFrom(Stage(name=name, status=Stage.STATUS_RUNNING, attempts=row.attempts + 1))
    return [Event(stage=name, message="started" if row.attempts == 1 else f"started, attempt {row.attempts}")]


def _progress(name: str, began: Case, progress: Progress, case: Case) -> list[Event]:
    if not is_current(case, began, name):
        return []
    row = stage(case, name)
    is_new_wait = progress.activity != row.progress.activity and progress.activity.startswith(("waiting", "restarting"))
    row.progress.CopyFrom(progress)
    return [Event(stage=name, message=progress.activity)] if is_new_wait else []


def _end(
    name: str, worked: Case, outcome: Outcome | GreenroomError, seconds: float, is_last: bool, case: Case
) -> list[Event]:
    if not is_current(case, worked, name):
        return []
    if name in STAGES:
        worked.cancelled = case.cancelled  # all that anyone else changes while a submission is pending
        case.CopyFrom(worked)
    row = stage(case, name)
    row.ClearField("progress")
    if isinstance(outcome, Unavailable) and not is_last:
        return [Event(stage=name, level="warning", message=f"{outcome}; trying again")]
    row.seconds = seconds
    if isinstance(outcome, GreenroomError):
        row.status = Stage.STATUS_FAILED
        faults = [Fault(field=field, description=description) for field, description in outcome.faults]
        if name in STAGES:
            case.submission.error.CopyFrom(Failure(stage=name, message=str(outcome), faults=faults))
        else:
            row.error = str(outcome)
        return [Event(stage=name, level="error", message=str(outcome))]
    row.status, row.cached = Stage.STATUS_DONE, outcome.cached
    done = Event(stage=name, message=f"{'cached' if outcome.cached else 'done'} in {seconds:.2f} s: {outcome.summary}")
    return [done, Event(stage=name, level="warning", message=outcome.warning)] if outcome.warning else [done]
