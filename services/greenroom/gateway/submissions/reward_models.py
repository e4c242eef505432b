"""A submission's reward model: pinned by preflight, and stored beside its weights."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

from greenroom.core.errors import BadInput, Fault, NotFound, under_field
from greenroom.core.names import JobName
from greenroom.core.progress import ignore_progress
from greenroom.core.settings import Settings
from greenroom.formats.checkpoint import Checkpoint
from greenroom.formats.classifier import classifier_files, inspect_classifier, reward_faults
from greenroom.prompts.spec import LIKELIHOOD, reward_of, reward_source
from greenroom.rpc.server import Host
from greenroom.rpc.status import translating_rpc_errors
from greenroom.stores.artifacts import digest_of, draft_prefix, file_of
from greenroom.stores.open_source import open_source
from greenroom.stores.open_store import open_store
from greenroom.stores.source import Source, locate
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.resources_pb2 import Draft, File
from greenroom.v1.storage_pb2 import CreateArtifactRequest, HoldArtifactRequest


def pin(record: Case, settings: Settings, hub_token: str) -> tuple[Checkpoint | None, list[Fault]]:
    """Checks the reward model and pins its revision. An earlier version's stored copy is used if there is one."""
    submission = record.submission
    try:
        if not (source := _open(record, settings, hub_token)):
            return None, []
    except BadInput as error:
        return None, under_field("reward_model", error.faults_or("model"))
    classifier = inspect_classifier(source)
    submission.reward.MergeFrom(reward_of(record.spec))
    faults = under_field("reward_model", classifier.faults) or reward_faults(classifier, submission.reward)
    if not faults and not record.reward_revision:
        record.reward_revision = source.revision
    name = record.spec.reward_model if JobName.matches(record.spec.reward_model) else record.reward_source
    submission.reward_used = f"{name}@{(record.reward_revision or source.revision)[:12]}"
    return classifier, faults


async def store(record: Case, host: Host, hub_token: str) -> None:
    submission = record.submission
    if not submission.HasField("reward"):
        return
    source = await asyncio.to_thread(_open, record, host.settings, hub_token)
    assert source
    paths, files = await asyncio.to_thread(_fetch, source)
    submission.reward.artifact_digest = digest = digest_of(files)
    try:
        with translating_rpc_errors():
            await host.peers.storage.HoldArtifact(HoldArtifactRequest(digest=digest, holder=submission.submission_id))
    except NotFound:
        draft = Draft(key=os.urandom(32).hex(), files=files)
        await asyncio.to_thread(_upload, draft, paths, host.settings)
        await host.peers.storage.CreateArtifact(CreateArtifactRequest(draft=draft, holder=submission.submission_id))


def _open(record: Case, settings: Settings, hub_token: str) -> Source | None:
    reward = record.submission.reward
    if reward.artifact_digest:
        try:
            return open_source(reward.artifact_digest, "", settings)
        except BadInput:  # it was deleted with the last submission that held it
            reward.ClearField("artifact_digest")
    revision = record.reward_revision
    if not revision:
        if (name := reward_source(record.spec, settings)) == LIKELIHOOD:
            return None
        record.reward_source, revision = (name, "") if name.startswith("sha256:") else locate(name)
    return open_source(record.reward_source, revision, settings, hub_token)


def _fetch(source: Source) -> tuple[list[Path], list[File]]:
    paths = {name: source.fetch(name, ignore_progress) for name in classifier_files(inspect_classifier(source))}
    files = [file_of(name, path) for name, path in paths.items()]
    source.check_unchanged()
    return list(paths.values()), files


def _upload(draft: Draft, paths: list[Path], settings: Settings) -> None:
    target = open_store(settings.store_uri, settings)
    for file, path in zip(draft.files, paths, strict=True):
        with tempfile.TemporaryDirectory(
            dir=settings.home
        ) as scratch:  # a store may hard-link, and the source may change
            copy = shutil.copyfile(path, Path(scratch) / file.path)
            target.upload(f"{draft_prefix(draft.key)}/{file.path}", copy, file.sha256)
