"""The durable workflow of a challenge. The votes are pinned first, so those that arrive later change nothing."""

import asyncio
import functools
from dataclasses import dataclass, field

from google.protobuf import json_format

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import BadInput, GreenroomError, WrongState
from greenroom.core.names import SHORT_ID, SubmissionName, fingerprint
from greenroom.core.progress import Report
from greenroom.gateway.aliases.promotions import Promotions
from greenroom.gateway.arena.battles import Arena
from greenroom.gateway.auth.identity import CALLER, Caller
from greenroom.gateway.auth.job_quota import JobQuota
from greenroom.gateway.challenges import training
from greenroom.gateway.lifecycle import Lifecycle
from greenroom.gateway.submissions import states
from greenroom.gateway.submissions.kinds.registry import kind_of
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.workflows import run_step
from greenroom.rpc.credentials import HUB_TOKEN_KEY
from greenroom.rpc.jobs import finished_job
from greenroom.rpc.server import Host
from greenroom.v1.access_pb2 import Role
from greenroom.v1.alias_pb2 import CreateChallengerRequest
from greenroom.v1.gateway_pb2 import RunArenaRequest
from greenroom.v1.scorer_pb2 import DescribeJudgeRequest
from greenroom.v1.storage_pb2 import ReleaseArtifactsRequest
from greenroom.v1.submission_pb2 import Submission

SAFETY = "family_friendly"
OUTAGE_RETRIES = RetryPolicy(first_delay=0.25, max_attempts=16)  # five minutes, enough for a service to restart


@dataclass
class ChallengeWorkflow:
    host: Host
    submissions: SubmissionRepository
    lifecycle: Lifecycle
    arena: Arena
    promotions: Promotions
    quota: JobQuota
    # By the workflow's id, and only in this process.
    hub_tokens: dict[str, str] = field(default_factory=dict)
    listeners: list[tuple[str, Report]] = field(default_factory=list)

    async def run(self, workflow_id: str, request_json: str, user: str, role: Role.ValueType) -> list[str]:
        """Returns the job's name, the challenger's id, the incumbent's id, and the judge whose votes count."""

        def report(activity: str, done: int, total: int) -> None:
            for listened_to, listener in self.listeners:
                if listened_to == workflow_id:
                    listener(activity, done, total)

        CALLER.set(Caller(user, role, owns_home=False))  # the caller's quotas apply, also after a restart
        request = json_format.Parse(request_json, CreateChallengerRequest())
        step = functools.partial(run_step, retries=OUTAGE_RETRIES, on_retry=lambda e: report(f"waiting: {e}", 0, 0))
        incumbent = await step("check", self._check, request)
        try:
            votes = await step("pin_votes", training.store_votes, self.host, request.votes_of, workflow_id, report)
            job_name = await step("create_job", self._create_job, workflow_id, request, incumbent, votes)
        except GreenroomError:  # not `finally`: a workflow that a shutdown interrupts needs its votes again
            await run_step("release_votes", self._release_votes, workflow_id)
            raise
        await run_step("release_votes", self._release_votes, workflow_id)
        await step("train", training.wait_for_job, self.host.peers, job_name, report)
        challenger = await step("deploy", self._deploy, workflow_id, request, incumbent, job_name, report)
        judge = await step("compete", self._compete, request, challenger, incumbent, report)
        return [job_name, challenger, incumbent, judge]

    async def _check(self, request: CreateChallengerRequest) -> str:
        """Finds the mistakes that would otherwise show only after training. Returns the incumbent's id."""
        record = await self.submissions.get(request.incumbent)
        states.require_status(incumbent := record.submission, "challenged", Submission.STATUS_DEPLOYED)
        if refusal := kind_of(record).refusal("challenge"):
            raise BadInput(refusal)
        if request.spec.method.strip().lower() == "reward" and incumbent.best_of < 2:
            name = incumbent.submission_id
            raise BadInput(f"{name} has a best_of of 1, so a reward model would have nothing to choose from")
        if request.judge:
            await self.host.peers.scorer.DescribeJudge(DescribeJudgeRequest(judge=request.judge))
        return incumbent.submission_id

    async def _create_job(self, workflow_id: str, request: CreateChallengerRequest, incumbent: str, votes: str) -> str:
        record, token = await self.submissions.get(incumbent), self.hub_tokens.get(workflow_id, "")
        job_request = await asyncio.to_thread(training.job_request, request, record, votes, self.host.settings, token)
        async with self.quota.reserve():
            job = await self.host.peers.trainer.CreateTrainingJob(job_request, metadata=((HUB_TOKEN_KEY, token),))
        return job.name

    async def _release_votes(self, workflow_id: str) -> None:
        await self.host.peers.storage.ReleaseArtifacts(ReleaseArtifactsRequest(holder=workflow_id))

    async def _deploy(
        self, workflow_id: str, request: CreateChallengerRequest, incumbent: str, job_name: str, report: Report
    ) -> str:
        job, parent = await finished_job(self.host.peers, job_name, "model"), await self.submissions.get(incumbent)
        same = f"job {job.job_id[:SHORT_ID]} gives the same model as {incumbent}, so there is no challenger"
        if job.artifact.digest in (parent.source, parent.reward_source):
            raise WrongState(f"{same}; it takes new votes or other settings")
        new = training.challenger_record(parent, job, request.developer_uid)
        key, token = fingerprint("challenger", job.job_id, incumbent), self.hub_tokens.get(workflow_id, "")
        name = (await self.lifecycle.create(new, key, key, token)).submission.submission_id
        submission = (await self.submissions.wait_until(name, lambda r: not states.is_pending(r), report)).submission
        if submission.status == Submission.STATUS_FAILED:
            raise WrongState(f"{name} has failed at {submission.error.stage}: {submission.error.message}")
        if await self.promotions.are_twins(name, incumbent):
            await self.lifecycle.teardown(name)
            raise WrongState(f"{same}: once quantized, its weights are the same. Raise the learning_rate or the epochs")
        if not submission.HasField("family_friendly_score"):
            await self.lifecycle.run_background_stage(name, SAFETY)
        return name

    async def _compete(self, request: CreateChallengerRequest, challenger: str, incumbent: str, report: Report) -> str:
        """Has the judge, if any, vote on the two, and enters the challenger for the alias, if any."""
        if judge := request.judge:
            # With a safety floor, the arena admits only submissions that have been scored.
            await self.submissions.wait_until(
                challenger, lambda r: SAFETY not in states.active_background_stages(r), report
            )
            pair = challenger, incumbent
            battles = RunArenaRequest(submissions=pair, conversations=request.conversations, judge=judge)
            judge = (await self.arena.run(battles, report)).judge
        if not SubmissionName.matches(request.incumbent):
            await self.promotions.add_challenger(SubmissionName(request.incumbent).id, challenger, judge)
        return judge
