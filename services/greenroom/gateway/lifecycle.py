"""Every change of a submission's status.

            ┌─────── retry ──────┐
create ► pending ► deployed    failed ─┐
            └─ redeploy ─ inactive ────┴► torndown
"""

import asyncio
import contextlib
import functools

from google.protobuf.timestamp_pb2 import Timestamp

from greenroom.core.aio.loops import for_each
from greenroom.core.endpoints import is_endpoint
from greenroom.core.errors import GreenroomError, WrongState
from greenroom.core.names import is_job
from greenroom.gateway.auth.identity import limited_to
from greenroom.gateway.pipeline.post_deploy import PostDeployStages
from greenroom.gateway.pipeline.stage_runner import StageRunner
from greenroom.gateway.pipeline.stages import Stages
from greenroom.gateway.submissions.builder import deployment_holders, has_stage
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.submissions.states import (
    STAGES,
    change_status,
    due_in_background,
    is_current,
    require,
    schedule,
    stage,
)
from greenroom.gateway.workflows import Workflows
from greenroom.rpc.server import Host
from greenroom.rpc.status import translated
from greenroom.v1.deployer_pb2 import ReleaseDeploymentRequest
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.storage_pb2 import ReleaseArtifactsRequest
from greenroom.v1.submission_pb2 import Event, Failure, Stage, Submission
from greenroom.workers.devices import Hardware

# A failure takes the deployment away, and a failed store may have discarded a damaged shard.
GO_BACK_TO = {"store": "quantize", "stress_check": "deploy"}
RESULTS = {
    "profile": ("latencies", "throughput_3p7s", "latency_budget_seconds"),
    "family_friendly": ("family_friendly", "family_friendly_score", "family_friendly_standard_error"),
}


class Lifecycle:
    def __init__(self, host: Host, cases: SubmissionRepository, hardware: Hardware) -> None:
        self._host, self._cases, self._locks = host, cases, host.locks("submissions")
        self._stages = Stages(host, hardware)
        self.workflows = Workflows(
            StageRunner(host, cases, self._stages, PostDeployStages(host, cases)).run, self._conclude
        )

    async def create(self, new: Case, request_id: str, request_hash: str, hub_token: str) -> Case:
        lines = [Event(message=f"pending: {_origin(new.submission)}")]

        async def create() -> Case:
            case = await self._cases.create(new, request_id, request_hash, lines, self._quota())
            async with self._locks[case.submission.submission_id]:
                return await self._start(case, hub_token)

        return await asyncio.shield(create())

    async def retry(self, submission_id: str, hub_token: str) -> Case:
        def change(case: Case) -> list[Event]:
            require(case, "retried", Submission.STATUS_FAILED)
            failed = case.submission.error.stage
            return _reopen(case, GO_BACK_TO.get(failed, failed), "retried")

        async with self._locks[submission_id]:
            return await self._start(await self._cases.update(submission_id, change, self._quota()), hub_token)

    async def redeploy(self, submission_id: str) -> Case:
        def change(case: Case) -> list[Event]:
            require(case, "redeployed", Submission.STATUS_INACTIVE)
            return _reopen(case, "deploy", "redeployed")

        async with self._locks[submission_id]:
            return await self._start(await self._cases.update(submission_id, change, self._quota()), "")

    async def cancel(self, submission_id: str) -> Case:
        def change(case: Case) -> None:
            require(case, "cancelled", Submission.STATUS_PENDING)
            case.cancelled = True

        await self._cases.update(submission_id, change)
        return await anext(case async for case in self._cases.watch(submission_id) if not case.cancelled)

    async def run_in_background(self, submission_id: str, name: str) -> Case:
        def change(case: Case) -> None:
            require(case, "measured", Submission.STATUS_DEPLOYED)
            if not has_stage(case, name):
                raise WrongState(f"{submission_id} is a blend, which has no latency curve; its members have")
            if name not in due_in_background(case):
                schedule(case, name)
                for field in RESULTS[name]:
                    case.submission.ClearField(field)  # type: ignore[arg-type]

        return await self._start_background(await self._cases.update(submission_id, change))

    async def deactivate(self, submission_id: str) -> Case:
        return await self._withdraw(
            submission_id, "deactivated", Submission.STATUS_INACTIVE, [Submission.STATUS_DEPLOYED]
        )

    async def retire(self, submission_id: str, reason: str, teardown_time: Timestamp) -> Case:
        allowed = [Submission.STATUS_DEPLOYED]
        return await self._withdraw(
            submission_id, "retired", Submission.STATUS_INACTIVE, allowed, reason, teardown_time
        )

    async def teardown(self, submission_id: str) -> Case:
        allowed = [Submission.STATUS_DEPLOYED, Submission.STATUS_INACTIVE, Submission.STATUS_FAILED]
        return await self._withdraw(submission_id, "torn down", Submission.STATUS_TORNDOWN, allowed)

    async def end_grace(self, submission_id: str) -> Case:
        allowed, reason = [Submission.STATUS_INACTIVE], "its grace period after retirement is over"
        return await self._withdraw(submission_id, "torn down", Submission.STATUS_TORNDOWN, allowed, reason)

    async def settle(self) -> None:
        """Finishes what a crash or an unreachable service left half done."""

        async def settle(submission_id: str) -> None:
            async with self._locks[submission_id]:
                await self._settle(await self._cases.get(submission_id))

        await for_each(await self._cases.unsettled(), settle)

    async def _settle(self, case: Case) -> None:
        if case.submission.status != Submission.STATUS_PENDING:
            await self._start_background(await self._release(case))
        elif not await self.workflows.start(case.submission.submission_id, case.run):
            await self._conclude(case.submission.submission_id)

    def _quota(self) -> int | None:
        return limited_to(self._host.settings.quota_submissions)

    async def _start(self, case: Case, hub_token: str) -> Case:
        if case.submission.status == Submission.STATUS_PENDING:
            self._stages.hub_tokens[case.submission.submission_id] = hub_token
            await asyncio.to_thread(self._host.telemetry.traces.keep, case.submission.trace_id)
            await self.workflows.start(case.submission.submission_id, case.run)
        return case

    async def _start_background(self, case: Case) -> Case:
        submission_id = case.submission.submission_id
        for name in due_in_background(case):
            if not await self.workflows.start_background(submission_id, name, case.background_runs[name]):
                await self._cases.update(submission_id, functools.partial(_schedule_if_lost, case, name))
        return case

    async def _conclude(self, submission_id: str) -> None:
        """The last step of every run of the pipeline."""
        self._stages.hub_tokens.pop(submission_id, None)
        case = await self._cases.get(submission_id)
        record = case.submission
        if record.status != Submission.STATUS_PENDING:
            return
        if unfinished := [row.name for row in record.stages[: len(STAGES)] if row.status != Stage.STATUS_DONE]:
            lost = Failure(stage=unfinished[0], message="the workflow was lost; see the gateway's log, then retry")
            record.error.CopyFrom(record.error if record.HasField("error") else lost)
            case.releasing = True
            with contextlib.suppress(GreenroomError):  # settle() tries again
                case.releasing = (await self._release(case)).releasing
        if case.run == 1:
            root = ("submission", record.trace_id, case.root_span_id, record.create_time.ToNanoseconds())
            self._host.telemetry.end_root(*root, error=record.error.message)

        def change(stored: Case) -> list[Event]:
            if (stored.run, stored.submission.status) != (case.run, Submission.STATUS_PENDING):
                return []
            stored.cancelled, stored.releasing = False, case.releasing
            if not unfinished:
                done = [row.name for row in stored.submission.stages if row.status == Stage.STATUS_DONE]
                for name in self._host.settings.background_stages.split(","):
                    if name not in ("none", "", *done) and _runs_unasked(stored, name):
                        schedule(stored, name)
                return change_status(stored, Submission.STATUS_DEPLOYED, "every stage passed")
            stored.submission.error.CopyFrom(record.error)
            return change_status(stored, Submission.STATUS_FAILED, f"{record.error.stage} did not finish")

        await self._start_background(await self._cases.update(submission_id, change))

    async def _withdraw(
        self,
        submission_id: str,
        verb: str,
        status: Submission.Status.ValueType,
        allowed: list[Submission.Status.ValueType],
        reason: str = "",
        teardown_time: Timestamp | None = None,
    ) -> Case:
        def change(case: Case) -> list[Event]:
            if case.submission.status == status:
                return []
            require(case, verb, *allowed)
            for row in [stage(case, name) for name in due_in_background(case)]:
                row.CopyFrom(Stage(name=row.name, status=Stage.STATUS_FAILED, attempts=row.attempts, error=verb))
            case.releasing = True
            case.submission.ClearField("teardown_time")
            case.submission.MergeFrom(Submission(teardown_time=teardown_time))
            return change_status(case, status, reason or f"{verb} on request")

        async with self._locks[submission_id]:
            return await self._release(await self._cases.update(submission_id, change))

    async def _release(self, case: Case) -> Case:
        """Lets go of what a submission no longer needs. What others use stays."""
        holder, for_good = case.submission.submission_id, case.submission.status == Submission.STATUS_TORNDOWN
        park = case.submission.status == Submission.STATUS_INACTIVE
        if not case.releasing:
            return case
        with translated():
            for own in deployment_holders(case):
                await self._host.peers.deployer.ReleaseDeployment(ReleaseDeploymentRequest(holder=own, park=park))
            if for_good:
                await self._host.peers.storage.ReleaseArtifacts(ReleaseArtifactsRequest(holder=holder))

        def change(stored: Case) -> None:
            stored.releasing = False
            stored.submission.ClearField("deployment")

        return await self._cases.update(holder, change)


def _origin(record: Submission) -> str:
    if not record.lineage:
        return "submitted"
    parent = record.lineage[-1]
    return f"submitted from job {parent}" if is_job(parent) else f"resubmitted from {parent}"


def _runs_unasked(case: Case, name: str) -> bool:
    """A load test could run up the bill of an outside endpoint."""
    return has_stage(case, name) and not (name == "profile" and is_endpoint(case.source))


def _schedule_if_lost(seen: Case, name: str, case: Case) -> None:
    if is_current(case, seen, name):
        schedule(case, name)


def _reopen(case: Case, first_stage: str, verb: str) -> list[Event]:
    for name in STAGES[STAGES.index(first_stage) :]:
        if has_stage(case, name):
            row = stage(case, name)
            row.CopyFrom(Stage(name=name, status=Stage.STATUS_PENDING, attempts=row.attempts))
    case.submission.ClearField("teardown_time")
    case.run, case.releasing = case.run + 1, False
    case.submission.ClearField("error")
    case.submission.ClearField("stress_check")
    return change_status(case, Submission.STATUS_PENDING, f"{verb} on request")
