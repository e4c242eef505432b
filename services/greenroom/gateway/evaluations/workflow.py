"""The durable workflow of an evaluation: it runs the phases, saves their progress, and records how they ended.

Every reply and score is stored as it arrives. So after a crash the phases simply run again, and skip what is done.
"""

import asyncio
import contextlib
import logging
import time

import grpc

from greenroom.core.aio.tasks import interrupted_by, run_periodically
from greenroom.core.errors import Aborted, GreenroomError, Unavailable
from greenroom.core.io.proto_json import enum_label
from greenroom.core.telemetry.setup import span_context
from greenroom.gateway.evaluations.phases import Dependencies, Phases
from greenroom.gateway.evaluations.repository import is_running
from greenroom.gateway.workflows import UNTIL_AVAILABLE, Workflows, run_step
from greenroom.rpc.status import to_error
from greenroom.v1.evaluation_pb2 import Evaluation
from greenroom.v1.evaluation_run_pb2 import EvaluationRun
from greenroom.v1.submission_pb2 import Event, Failure

SAVE_PROGRESS_SECONDS = 1

log = logging.getLogger(__name__)


class EvaluationWorkflow:
    def __init__(self, dependencies: Dependencies, workflows: Workflows) -> None:
        self._dependencies, self._workflows = dependencies, workflows
        self._host, self._evaluations = dependencies.host, dependencies.evaluations
        workflows.register("evaluation", self._run)

    async def start(self, record: EvaluationRun) -> EvaluationRun:
        """Starts the workflow of a running evaluation, unless it has one. One that was lost fails the evaluation."""
        evaluation = record.evaluation
        await asyncio.to_thread(self._host.telemetry.traces.keep, evaluation.trace_id)
        if not await self._workflows.start("evaluation", f"{evaluation.eval_id}/{record.run}", evaluation.eval_id):
            evaluation.error.message = "the workflow was lost; see the gateway's log, then retry"
            await self._conclude(record)
        return record

    async def _run(self, eval_id: str) -> None:
        await run_step("evaluate", self._evaluate, eval_id)

    async def _evaluate(self, eval_id: str) -> None:
        if not is_running(record := await self._evaluations.get(eval_id)):
            return
        evaluation, start = record.evaluation, time.perf_counter()
        phases = Phases(self._dependencies, evaluation, span_context(evaluation.trace_id, record.root_span_id))

        async def save_progress() -> None:
            with contextlib.suppress(Unavailable):
                await self._evaluations.update(eval_id, phases.progress.write_to)

        async def cancellation() -> Exception:
            await UNTIL_AVAILABLE.call_async(lambda: self._evaluations.wait_until(eval_id, lambda run: run.cancelled))
            return Aborted("cancelled on request")

        try:
            async with interrupted_by(cancellation), run_periodically(save_progress, SAVE_PROGRESS_SECONDS):
                await phases.run()
        except Exception as cause:
            if not isinstance(cause, GreenroomError | grpc.RpcError):
                log.exception("%s failed", eval_id)
            evaluation.error.CopyFrom(Failure(stage=phases.name, message=str(to_error(cause))))
        await phases.unload_all()
        evaluation.seconds = time.perf_counter() - start
        await self._conclude(record)

    async def _conclude(self, ended: EvaluationRun) -> None:
        def change(record: EvaluationRun) -> list[Event]:
            if record.run != ended.run or not is_running(record):
                return []
            (evaluation := record.evaluation).CopyFrom(ended.evaluation)
            evaluation.ClearField("progress")
            evaluation.ClearField("seconds_left")
            if not evaluation.HasField("error"):
                evaluation.status = Evaluation.STATUS_DONE
                return [Event(message=f"done: {evaluation.summary}")]
            evaluation.status = Evaluation.STATUS_CANCELLED if record.cancelled else Evaluation.STATUS_FAILED
            return [Event(level="error", message=f"{enum_label(evaluation, 'status')}: {evaluation.error.message}")]

        if ended.run == 1:
            evaluation = ended.evaluation
            root = ("evaluation", evaluation.trace_id, ended.root_span_id, evaluation.create_time.ToNanoseconds())
            self._host.telemetry.end_root(*root, error=evaluation.error.message)
        await self._evaluations.update(ended.evaluation.eval_id, change)
