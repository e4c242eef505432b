"""Creates, retries and cancels evaluations."""

import asyncio
import contextlib
import os
from collections.abc import Sequence

from greenroom.core.aio.loops import for_each
from greenroom.core.errors import BadInput, Fault, WrongState, raise_faults
from greenroom.core.io.proto_json import enum_label
from greenroom.core.names import SHORT_ID, EvaluationName, fingerprint
from greenroom.evals import suites
from greenroom.evals.checks.registry import all_checks
from greenroom.evals.labels import Named, labels, training_steps
from greenroom.evals.results import results_of
from greenroom.gateway.auth.authorizer import Authorizer
from greenroom.gateway.auth.identity import caller_quota
from greenroom.gateway.evaluations.candidates import Entrant, Lineup
from greenroom.gateway.evaluations.repository import EvaluationRepository, is_running
from greenroom.gateway.evaluations.workflow import EvaluationWorkflow
from greenroom.gateway.submitter import Submitter
from greenroom.rpc.server import Host
from greenroom.v1.evaluation_pb2 import CreateEvaluationRequest, Evaluation, Scene
from greenroom.v1.evaluation_run_pb2 import EvaluationRun
from greenroom.v1.scorer_pb2 import DescribeJudgeRequest
from greenroom.v1.submission_pb2 import Event, Submission

MAX_REPLIES = 100_000  # of one model
NO_JUDGE = "none"


class EvaluationRequests:
    def __init__(
        self,
        host: Host,
        evaluations: EvaluationRepository,
        workflow: EvaluationWorkflow,
        submitter: Submitter,
        authorizer: Authorizer,
    ) -> None:
        self._host, self._evaluations, self._workflow = host, evaluations, workflow
        self._submissions, self._submitter, self._authorizer = submitter.submissions, submitter, authorizer

    async def create(self, request: CreateEvaluationRequest, hub_token: str) -> EvaluationRun:
        """Checks the whole request, submits what is new, and starts the workflow, or joins an equal one."""
        scenes = await asyncio.to_thread(_scenes, request)
        judge = "" if request.judge.lower() == NO_JUDGE else request.judge
        await asyncio.to_thread(all_checks)  # a broken plug-in must not wait until the replies are made
        if judge:
            await self._host.peers.scorer.DescribeJudge(DescribeJudgeRequest(judge=judge))
        quota = caller_quota(self._host.settings.quota_jobs)
        await self._evaluations.check_quota(request.developer_uid, quota)  # before anything is submitted
        lineup = Lineup(request, hub_token, self._submissions, self._submitter, self._authorizer)
        record = _new_record(request, *await lineup.resolve(), scenes, judge)
        models = [(result.submission_id, result.seed) for result in results_of(record.evaluation)]
        request_hash = fingerprint(models, request.SerializeToString(deterministic=True))
        return await self._workflow.start(await self._evaluations.create(record, scenes, request_hash, quota))

    async def retry(self, name: str, hub_token: str) -> EvaluationRun:
        """Runs a failed or cancelled evaluation again, on its stored replies. Its failed submissions are retried."""

        def change(latest: EvaluationRun) -> list[Event]:
            _require_stopped(latest.evaluation)
            latest.run, latest.cancelled, latest.evaluation.status = latest.run + 1, False, Evaluation.STATUS_RUNNING
            latest.evaluation.ClearField("error")
            return [Event(message="running: retried on request")]

        _require_stopped(evaluation := (await self._evaluations.get(name)).evaluation)
        for result in results_of(evaluation):
            submission = (await self._submissions.get(result.submission_id)).submission
            if submission.status == Submission.STATUS_FAILED and submission.developer_uid == evaluation.developer_uid:
                await self._submitter.lifecycle.retry(result.submission_id, hub_token)
        quota = caller_quota(self._host.settings.quota_jobs)
        return await self._workflow.start(await self._evaluations.update(evaluation.eval_id, change, quota))

    async def cancel(self, name: str) -> EvaluationRun:
        """Sets a flag that stops the workflow, and waits until it has unloaded its models."""

        def change(record: EvaluationRun) -> None:
            if record.evaluation.status not in (Evaluation.STATUS_RUNNING, Evaluation.STATUS_CANCELLED):
                raise WrongState(f"{eval_id} is {enum_label(record.evaluation, 'status')}, so it cannot be cancelled")
            record.cancelled = True

        await self._evaluations.update(eval_id := (await self._evaluations.get(name)).evaluation.eval_id, change)
        stopped = await self._evaluations.wait_until(eval_id, lambda record: not is_running(record))
        await self._cancel_pipelines(stopped.evaluation)
        return stopped

    async def _cancel_pipelines(self, evaluation: Evaluation) -> None:
        """Stops quantizing the candidates that no other evaluation is waiting for."""
        needed = {
            result.submission_id for run in await self._evaluations.running() for result in results_of(run.evaluation)
        }
        for submission_id in {result.submission_id for result in results_of(evaluation)} - needed:
            record = await self._submissions.get(submission_id)
            if record.store_only and record.submission.developer_uid == evaluation.developer_uid:
                with contextlib.suppress(WrongState):  # it is no longer pending
                    await self._submitter.lifecycle.cancel(submission_id)

    async def resume_all(self) -> None:
        """Starts the workflows that a crash kept from starting."""
        await for_each(await self._evaluations.running(), self._workflow.start, lambda run: run.evaluation.eval_id)


def _scenes(request: CreateEvaluationRequest) -> list[Scene]:
    scenes = [*(request.scenes or suites.built_in_suite())][: request.limit or None]
    raise_faults(suites.scene_faults(scenes))
    if (replies := sum(len(scene.lines) for scene in scenes) * (request.samples or 1)) > MAX_REPLIES:
        problem = (
            f"each model would give {replies:,} replies, and the limit is {MAX_REPLIES:,}; use fewer scenes or samples"
        )
        raise BadInput.of(Fault("scenes", problem))
    for number, scene in enumerate(scenes, 1):
        scene.name = scene.name or f"scene {number}"
    return scenes


def _new_record(
    request: CreateEvaluationRequest,
    baseline: Entrant | None,
    candidates: Sequence[Entrant],
    scenes: Sequence[Scene],
    judge: str,
) -> EvaluationRun:
    entrants = [*([baseline] if baseline else []), *candidates]
    named = [Named(entrant.name, entrant.record.submission, entrant.seed) for entrant in entrants]
    results = [
        Evaluation.Result(submission_id=each.submission.submission_id, label=label, seed=each.seed)
        for each, label in zip(named, labels(named, has_baseline=bool(baseline)), strict=True)
    ]
    for result, step in zip(results[bool(baseline) :], training_steps(named[bool(baseline) :]), strict=True):
        result.MergeFrom(Evaluation.Result(step=step))
    name = EvaluationName(f"eval-{os.urandom(SHORT_ID // 2).hex()}")
    evaluation = Evaluation(
        name=name,
        eval_id=name.id,
        status=Evaluation.STATUS_RUNNING,
        baseline=results[0].submission_id if baseline else None,
        baseline_result=results[0] if baseline else None,
        results=results[bool(baseline) :],
        suite=request.suite or ("custom" if request.scenes else "built-in"),
        num_scenes=len(scenes),
        samples=request.samples or 1,
        seed=request.seed,
        judge=judge or None,
        developer_uid=request.developer_uid,
        trace_id=os.urandom(16).hex(),
    )
    evaluation.create_time.GetCurrentTime()
    evaluation.update_time.CopyFrom(evaluation.create_time)
    return EvaluationRun(evaluation=evaluation, run=1, root_span_id=os.urandom(8).hex())


def _require_stopped(evaluation: Evaluation) -> None:
    if evaluation.status not in (Evaluation.STATUS_FAILED, Evaluation.STATUS_CANCELLED):
        status = enum_label(evaluation, "status")
        raise WrongState(f"{evaluation.eval_id} is {status}; to be retried it must be failed or cancelled")
