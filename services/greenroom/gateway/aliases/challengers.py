"""From the arena's votes to a challenger. Each step is keyed by content, so the same request again goes on."""

import asyncio
import contextlib
import json
import tempfile
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from greenroom.core.errors import BadInput, NotFound, WrongState
from greenroom.core.io.proto_json import given, word
from greenroom.core.names import SHORT_ID, fingerprint, resource_id
from greenroom.core.progress import Report
from greenroom.gateway.aliases.promotions import Promotions
from greenroom.gateway.arena.battles import Arena
from greenroom.gateway.auth.job_quota import JobQuota
from greenroom.gateway.lifecycle import Lifecycle
from greenroom.gateway.submissions import builder, states
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.prompts.pairs import preference_pair
from greenroom.rpc.policy import HUB_TOKEN_KEY, MAX_PAGE
from greenroom.rpc.progress import cancelled_after
from greenroom.rpc.server import Host
from greenroom.stores.artifacts import draft_of
from greenroom.stores.source import HUB_REPO, open_source
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.alias_pb2 import Challenge, CreateChallengerRequest
from greenroom.v1.arena_pb2 import ListBattlesRequest
from greenroom.v1.job_pb2 import CreateTrainingJobRequest, Job, TrainSpec, WatchJobRequest
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.scorer_pb2 import DescribeJudgeRequest
from greenroom.v1.storage_pb2 import CreateArtifactRequest, ReleaseArtifactsRequest
from greenroom.v1.submission_pb2 import Spec, Submission

DATA, EPOCHS, SAFETY = "votes.jsonl", 2, "family_friendly"


@dataclass
class Challengers:
    host: Host
    cases: SubmissionRepository
    lifecycle: Lifecycle
    arena: Arena
    promotions: Promotions
    quota: JobQuota

    async def create(self, request: CreateChallengerRequest, hub_token: str, report: Report) -> Challenge:
        incumbent = await self.cases.get(request.incumbent)
        holder, name = incumbent.submission.submission_id, resource_id(request.incumbent, "submissions")
        _require_fit(incumbent, request.spec)
        if request.judge:  # a mistake in its name must not wait for the training
            await self.host.peers.scorer.DescribeJudge(DescribeJudgeRequest(judge=request.judge))
        job = await self._train(request, incumbent, hub_token, report)
        same = f"job {job.job_id[:SHORT_ID]} gives the very model that {holder} is, so there is no challenger"
        if job.artifact.digest in (incumbent.source, incumbent.reward_source):
            raise WrongState(f"{same}; it takes new votes or other settings")
        challenger = await self._deploy(_case_of(incumbent, job, request.developer_uid), job, holder, hub_token, report)
        if await self.promotions.are_twins(challenger, holder):
            await self.lifecycle.teardown(challenger)
            raise WrongState(f"{same}: once quantized, its weights are the same. Raise the learning_rate or the epochs")
        if not (await self.cases.get(challenger)).submission.HasField("family_friendly_score"):
            await self.lifecycle.run_in_background(challenger, SAFETY)
        judge = await self._fight(request, challenger, holder, report) if request.judge else ""
        result = Challenge(job=job, comparison=await self.promotions.compare(challenger, holder, judge))
        if name != holder:
            await self.promotions.enter(name, challenger, judge)
            result.promotion.CopyFrom(await self.promotions.promote(name, challenger, judge))
        result.submission.CopyFrom((await self.cases.get(challenger)).submission)
        return result

    async def _train(self, request: CreateChallengerRequest, incumbent: Case, hub_token: str, report: Report) -> Job:
        asked = CreateTrainingJobRequest(model=request.model, developer_uid=request.developer_uid)
        asked.spec.MergeFrom(TrainSpec(method="dpo", epochs=None if request.spec.max_steps else EPOCHS))
        asked.spec.MergeFrom(TrainSpec(formatter=given(incumbent.submission, "formatter")))
        asked.spec.MergeFrom(request.spec)
        if not request.model:
            await asyncio.to_thread(self._name_weights, asked, incumbent, hub_token)
        report("reading the votes", 0, 0)
        async with self._pairs(request.votes_of) as upload, self.quota.room():
            asked.data.upload, asked.data.name = upload, DATA
            job = await self.host.peers.trainer.CreateTrainingJob(asked, metadata=((HUB_TOKEN_KEY, hub_token),))
        with cancelled_after(self.host.peers.trainer.WatchJob(WatchJobRequest(name=job.name))) as call:
            async for update in call:
                job, progress = update.job, update.job.progress
                report(f"job {job.job_id[:SHORT_ID]}: {progress.activity or 'queued'}", progress.done, progress.total)
        if job.status != Job.STATUS_DONE:
            raise WrongState(
                f"job {job.job_id[:SHORT_ID]} is {word(job, 'status')}: {job.error.message or 'on request'}"
            )
        return job

    def _name_weights(self, asked: CreateTrainingJobRequest, incumbent: Case, hub_token: str) -> None:
        """Not its artifact: quantizing weights that lie on the grid again would round a small update away."""
        record, source = incumbent.submission, incumbent.source
        try:
            open_source(source, record.model_revision, self.host.settings, hub_token)
        except (BadInput, NotFound, WrongState) as error:
            raise WrongState(
                f"name the model to train: that of {record.submission_id} cannot be read ({error})"
            ) from None
        if source.startswith("sha256:"):
            asked.model, asked.uploads[record.submission_id] = record.submission_id, source
        else:
            asked.model = (
                f"{source}@{record.model_revision.partition('+')[0]}" if HUB_REPO.fullmatch(source) else source
            )

    @contextlib.asynccontextmanager
    async def _pairs(self, voters: str) -> AsyncIterator[str]:
        """The digest of a data file."""
        peers, settings, holder = self.host.peers, self.host.settings, f"challenges/{uuid.uuid4().hex}"
        request, count = ListBattlesRequest(judge=voters, page_size=MAX_PAGE, page_token="0"), 0
        with tempfile.TemporaryDirectory(dir=settings.home / "run") as folder:
            with Path(folder, DATA).open("w") as file:
                while request.page_token:
                    page = await peers.scorer.ListBattles(request)
                    pairs = [pair for pair in map(preference_pair, page.battles) if pair and pair["prompt"]]
                    file.writelines(json.dumps(pair) + "\n" for pair in pairs)
                    request.page_token, count = page.next_page_token, count + len(pairs)
            if not count:
                raise WrongState("no vote has a winner, a conversation and both replies, so there is nothing to learn")
            draft = await asyncio.to_thread(draft_of, Path(folder), settings)
        try:
            yield (
                await peers.storage.CreateArtifact(CreateArtifactRequest(draft=draft, holder=holder))
            ).artifact.digest
        finally:
            await peers.storage.ReleaseArtifacts(ReleaseArtifactsRequest(holder=holder))

    async def _deploy(self, new: Case, job: Job, holder: str, hub_token: str, report: Report) -> str:
        key = fingerprint("challenger", job.job_id, holder)
        name = (await self.lifecycle.create(new, key, key, hub_token)).submission.submission_id
        async for case in self.cases.watch(name):
            if case.submission.status != Submission.STATUS_PENDING:
                break
            running = next((row for row in case.submission.stages if row.status == row.STATUS_RUNNING), None)
            report(f"{name}: {running.name if running else 'pending'}", 0, 0)
        if case.submission.status == Submission.STATUS_FAILED:
            raise WrongState(f"{name} has failed at {case.submission.error.stage}: {case.submission.error.message}")
        return name

    async def _fight(self, request: CreateChallengerRequest, challenger: str, holder: str, report: Report) -> str:
        """Returns the name on the judge's votes. Safety comes first, since a floor keeps others out of the arena."""
        async for case in self.cases.watch(challenger):
            if SAFETY not in states.due_in_background(case):
                break
            progress = states.stage(case, SAFETY).progress
            report(f"{challenger}: {SAFETY}", progress.done, progress.total)
        fight = pb.RunArenaRequest(submissions=[challenger, holder], conversations=request.conversations)
        fight.judge = request.judge
        return (await self.arena.run(fight, report)).judge


def _require_fit(incumbent: Case, spec: TrainSpec) -> None:
    name = incumbent.submission.submission_id
    states.require(incumbent, "challenged", Submission.STATUS_DEPLOYED)
    if incumbent.members:
        raise BadInput(f"{name} is a blend, which has no weights of its own; challenge a member")
    if incumbent.template.endpoint:
        raise BadInput(f"{name} is an outside endpoint, which has no weights to train")
    if spec.method.strip().lower() == "reward" and incumbent.submission.best_of < 2:
        raise BadInput(f"{name} has a best_of of 1, so a reward model would have nothing to choose from")


def _case_of(incumbent: Case, job: Job, developer: str) -> Case:
    """The incumbent's settings, with the job's result as its weights or as its reward model."""
    record = incumbent.submission
    if job.method == "reward":
        changes = pb.ResubmitSubmissionRequest(spec=Spec(reward_model=job.job_id), developer_uid=developer)
        own = ("reward_model", "reward_formatter", "reward_max_input_tokens", "model_name", "display_name")
        changes.update_mask.paths.extend(own)
        builder.take_reward(case := builder.next_version(incumbent, changes), job)
    else:
        request = pb.CreateSubmissionRequest(model=job.job_id, spec=incumbent.spec, developer_uid=developer)
        for field in ("model_name", "display_name", "formatter"):
            request.spec.ClearField(field)
        case = builder.first_version(request, job)
        case.reward_source, case.reward_revision = incumbent.reward_source, incumbent.reward_revision
        if incumbent.reward_revision:
            case.submission.reward.artifact_digest = record.reward.artifact_digest
    case.submission.lineage[:] = dict.fromkeys([*record.lineage, record.submission_id, *job.lineage, job.job_id])
    return case
