"""The durable workflows that run a submission's stages, and the last step, which makes it deployed or failed."""

import asyncio
import contextlib
import functools

from greenroom.core.errors import GreenroomError
from greenroom.core.settings import split_commas
from greenroom.gateway.pipeline.stage_runner import StageRunner
from greenroom.gateway.pipeline.stages.registry import PIPELINE, STAGES
from greenroom.gateway.submissions import states
from greenroom.gateway.submissions.kinds.registry import kind_of
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.workflows import Workflows, run_step
from greenroom.rpc.server import Host
from greenroom.rpc.status import translating_rpc_errors
from greenroom.v1.deployer_pb2 import ReleaseDeploymentRequest
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.storage_pb2 import ReleaseArtifactsRequest
from greenroom.v1.submission_pb2 import Event, Failure, Stage, Submission


class Pipeline:
    def __init__(
        self, host: Host, submissions: SubmissionRepository, workflows: Workflows, runner: StageRunner
    ) -> None:
        self._host, self._submissions, self._workflows, self._runner = host, submissions, workflows, runner
        workflows.register("pipeline", self._run_pipeline)
        workflows.register("background", self._run_stage)

    async def start(self, record: Case, hub_token: str) -> Case:
        """Starts the pipeline of a pending submission, unless it is running."""
        if states.is_pending(record):
            self._runner.hub_tokens[record.submission.submission_id] = hub_token
            await asyncio.to_thread(self._host.telemetry.traces.keep, record.submission.trace_id)
            await self._start_workflow(record)
        return record

    async def start_background_stages(self, record: Case) -> Case:
        """Starts the scheduled background stages. One whose workflow has ended without it is scheduled again."""

        def reschedule(name: str, latest: Case) -> None:
            if states.is_current_attempt(latest, record, name):
                states.schedule_background_stage(latest, name)

        submission_id = record.submission.submission_id
        for name in states.active_background_stages(record):
            workflow_id = f"{submission_id}/{name}/{record.background_runs[name]}"
            if not await self._workflows.start("background", workflow_id, submission_id, name):
                await self._submissions.update(submission_id, functools.partial(reschedule, name))
        return record

    async def resume(self, record: Case) -> None:
        """Finishes what a crash or an unreachable service left undone."""
        if not states.is_pending(record):
            await self.start_background_stages(await self.release(record))
        elif not await self._start_workflow(record):
            await self._conclude(record.submission.submission_id)

    async def release(self, record: Case) -> Case:
        """If `releasing` is set, releases the deployments, and after a teardown the artifacts. Shared ones stay."""

        def mark_released(latest: Case) -> None:
            latest.releasing = False
            latest.submission.ClearField("deployment")

        if not record.releasing:
            return record
        peers, submission = self._host.peers, record.submission
        park = submission.status == Submission.STATUS_INACTIVE
        with translating_rpc_errors():
            for holder in kind_of(record).templates():
                await peers.deployer.ReleaseDeployment(ReleaseDeploymentRequest(holder=holder, park=park))
            if submission.status == Submission.STATUS_TORNDOWN:
                await peers.storage.ReleaseArtifacts(ReleaseArtifactsRequest(holder=submission.submission_id))
        return await self._submissions.update(submission.submission_id, mark_released)

    async def _start_workflow(self, record: Case) -> bool:
        submission_id = record.submission.submission_id
        return await self._workflows.start("pipeline", f"{submission_id}/{record.run}", submission_id)

    async def _run_pipeline(self, submission_id: str) -> None:
        for name in PIPELINE:
            if not await self._run_stage(submission_id, name):
                break
        await run_step("conclude", self._conclude, submission_id)

    async def _run_stage(self, submission_id: str, name: str) -> bool:
        return await run_step(name, self._runner.run, submission_id, STAGES[name])

    async def _conclude(self, submission_id: str) -> None:
        self._runner.hub_tokens.pop(submission_id, None)
        record = await self._submissions.get(submission_id)
        if not states.is_pending(record):
            return
        submission = record.submission
        unfinished = [s.name for s in submission.stages if s.name in PIPELINE and s.status != Stage.STATUS_DONE]
        if unfinished:
            lost = Failure(stage=unfinished[0], message="the workflow was lost; see the gateway's log, then retry")
            submission.error.CopyFrom(submission.error if submission.HasField("error") else lost)
            record.releasing = True
            with contextlib.suppress(GreenroomError):  # `resume` tries again
                record.releasing = (await self.release(record)).releasing
        if record.run == 1:
            root = ("submission", submission.trace_id, record.root_span_id, submission.create_time.ToNanoseconds())
            self._host.telemetry.end_root(*root, error=submission.error.message)

        def change(latest: Case) -> list[Event]:
            if latest.run != record.run or not states.is_pending(latest):
                return []
            latest.cancelled, latest.releasing = False, record.releasing
            if unfinished:
                latest.submission.error.CopyFrom(submission.error)
                reason = f"{submission.error.stage} did not finish"
                return states.change_status(latest, Submission.STATUS_FAILED, reason)
            if latest.store_only:
                return states.change_status(latest, Submission.STATUS_INACTIVE, "stored for an evaluation")
            self._schedule_background_stages(latest)
            return states.change_status(latest, Submission.STATUS_DEPLOYED, "every stage passed")

        await self.start_background_stages(await self._submissions.update(submission_id, change))

    def _schedule_background_stages(self, record: Case) -> None:
        kind, done = kind_of(record), [s.name for s in record.submission.stages if s.status == Stage.STATUS_DONE]
        for name in split_commas(self._host.settings.background_stages):
            if name not in ("none", *done, *kind.stages_on_request) and kind.has_stage(name):
                states.schedule_background_stage(record, name)
