"""A challenger's training: its data, its job, and the submission that is made of the result."""

import asyncio
import json
import tempfile
from pathlib import Path

from greenroom.core.errors import BadInput, NotFound, WrongState
from greenroom.core.io.proto_json import enum_label, field_or_none
from greenroom.core.names import SHORT_ID
from greenroom.core.progress import Report
from greenroom.core.settings import Settings
from greenroom.gateway.submissions import builder
from greenroom.prompts.pairs import preference_pair
from greenroom.rpc.paging import MAX_PAGE
from greenroom.rpc.peers import Peers
from greenroom.rpc.progress import cancel_on_exit
from greenroom.rpc.server import Host
from greenroom.stores.artifacts import draft_of
from greenroom.stores.open_source import open_source
from greenroom.stores.source import HUB_REPO
from greenroom.v1.alias_pb2 import CreateChallengerRequest
from greenroom.v1.arena_pb2 import ListBattlesRequest
from greenroom.v1.gateway_pb2 import CreateSubmissionRequest, ResubmitSubmissionRequest
from greenroom.v1.job_pb2 import CreateTrainingJobRequest, Job, TrainSpec, WatchJobRequest
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.storage_pb2 import CreateArtifactRequest
from greenroom.v1.submission_pb2 import Spec

DATA_FILE, DEFAULT_EPOCHS = "votes.jsonl", 2


async def store_votes(host: Host, votes_of: str, holder: str, report: Report) -> str:
    """Stores the votes as a file of preference pairs, and returns the digest of that artifact."""
    report("reading the votes", 0, 0)
    request, count = ListBattlesRequest(judge=votes_of, page_size=MAX_PAGE, page_token="0"), 0
    with tempfile.TemporaryDirectory(dir=host.settings.home / "run") as folder:
        with Path(folder, DATA_FILE).open("w") as file:
            while request.page_token:
                page = await host.peers.scorer.ListBattles(request)
                pairs = [pair for pair in map(preference_pair, page.battles) if pair and pair["prompt"]]
                file.writelines(json.dumps(pair) + "\n" for pair in pairs)
                request.page_token, count = page.next_page_token, count + len(pairs)
        if not count:
            raise WrongState("no vote has a winner, a conversation and both replies, so there is nothing to learn")
        draft = await asyncio.to_thread(draft_of, Path(folder), host.settings)
    return (await host.peers.storage.CreateArtifact(CreateArtifactRequest(draft=draft, holder=holder))).artifact.digest


def job_request(
    request: CreateChallengerRequest, incumbent: Case, votes_digest: str, settings: Settings, hub_token: str
) -> CreateTrainingJobRequest:
    """Trains the incumbent's source by default. Requantizing its artifact would round a small update away."""
    submission, source = incumbent.submission, incumbent.source
    epochs = None if request.spec.max_steps else DEFAULT_EPOCHS
    spec = TrainSpec(method="dpo", epochs=epochs, formatter=field_or_none(submission, "formatter"))
    spec.MergeFrom(request.spec)
    job = CreateTrainingJobRequest(model=request.model, spec=spec, developer_uid=request.developer_uid)
    job.data.upload, job.data.name = votes_digest, DATA_FILE
    if request.model:
        return job
    try:
        open_source(source, submission.model_revision, settings, hub_token)
    except (BadInput, NotFound, WrongState) as error:
        name = submission.submission_id
        raise WrongState(f"name the model to train: that of {name} cannot be read ({error})") from None
    if source.startswith("sha256:"):
        job.model, job.uploads[submission.submission_id] = submission.submission_id, source
    else:
        job.model = f"{source}@{submission.model_revision.partition('+')[0]}" if HUB_REPO.fullmatch(source) else source
    return job


async def wait_for_job(peers: Peers, name: str, report: Report) -> None:
    with cancel_on_exit(peers.trainer.WatchJob(WatchJobRequest(name=name))) as call:
        async for update in call:
            job, progress = update.job, update.job.progress
            report(f"job {job.job_id[:SHORT_ID]}: {progress.activity or 'queued'}", progress.done, progress.total)
    if job.status != Job.STATUS_DONE:
        reason = job.error.message or "on request"
        raise WrongState(f"job {job.job_id[:SHORT_ID]} is {enum_label(job, 'status')}: {reason}")


def challenger_record(incumbent: Case, job: Job, developer: str) -> Case:
    """The incumbent's settings, with the job's result as the weights or as the reward model."""
    if job.method == "reward":
        changes = ResubmitSubmissionRequest(spec=Spec(reward_model=job.job_id), developer_uid=developer)
        replaced = ("reward_model", "reward_formatter", "reward_max_input_tokens", "model_name", "display_name")
        changes.update_mask.paths.extend(replaced)
        builder.use_trained_reward_model(record := builder.next_version(incumbent, changes), job)
    else:
        request = CreateSubmissionRequest(model=job.job_id, spec=incumbent.spec, developer_uid=developer)
        for field in ("model_name", "display_name", "formatter"):
            request.spec.ClearField(field)
        builder.inherit_reward_model(record := builder.first_version(request, job), incumbent)
    parent = incumbent.submission
    record.submission.lineage[:] = dict.fromkeys([*parent.lineage, parent.submission_id, *job.lineage, job.job_id])
    return record
