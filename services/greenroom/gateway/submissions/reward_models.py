"""A submission's reward model: pinned by preflight, and stored beside its weights."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

from greenroom.core.errors import BadInput, Fault, NotFound, all_of
from greenroom.core.names import is_job
from greenroom.core.progress import unreported
from greenroom.core.settings import Settings
from greenroom.formats.checkpoint import Checkpoint
from greenroom.formats.classifier import classifier_files, inspect_classifier, reward_faults
from greenroom.prompts.spec import LIKELIHOOD, reward_of, reward_source
from greenroom.rpc.server import Host
from greenroom.rpc.status import translated
from greenroom.stores.artifacts import digest_of, draft_prefix, file_of
from greenroom.stores.source import Source, locate, open_source
from greenroom.stores.store import open_store
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.resources_pb2 import Draft, File
from greenroom.v1.storage_pb2 import CreateArtifactRequest, HoldArtifactRequest


def pin(case: Case, settings: Settings, hub_token: str) -> tuple[Checkpoint | None, list[Fault]]:
    """Writes the reward into the record. One that an earlier version has stored is read from there."""
    record = case.submission
    try:
        if not (source := _open(case, settings, hub_token)):
            return None, []
    except BadInput as error:
        return None, all_of("reward_model", error.faults_or("model"))
    classifier = inspect_classifier(source)
    record.reward.MergeFrom(reward_of(case.spec))
    faults = all_of("reward_model", classifier.faults) or reward_faults(classifier, record.reward)
    if not faults and not case.reward_revision:
        case.reward_revision = source.revision
    name = case.spec.reward_model if is_job(case.spec.reward_model) else case.reward_source
    record.reward_used = f"{name}@{(case.reward_revision or source.revision)[:12]}"
    return classifier, faults


async def store(case: Case, host: Host, hub_token: str) -> None:
    record = case.submission
    if not record.HasField("reward"):
        return
    source = await asyncio.to_thread(_open, case, host.settings, hub_token)
    assert source
    paths, files = await asyncio.to_thread(_fetch, source)
    record.reward.artifact_digest = digest = digest_of(files)
    try:
        with translated():
            await host.peers.storage.HoldArtifact(HoldArtifactRequest(digest=digest, holder=record.submission_id))
    except NotFound:
        draft = Draft(key=os.urandom(32).hex(), files=files)
        await asyncio.to_thread(_upload, draft, paths, host.settings)
        await host.peers.storage.CreateArtifact(CreateArtifactRequest(draft=draft, holder=record.submission_id))


def _open(case: Case, settings: Settings, hub_token: str) -> Source | None:
    reward = case.submission.reward
    if reward.artifact_digest:
        try:
            return open_source(reward.artifact_digest, "", settings)
        except BadInput:  # it went with the last submission that used it
            reward.ClearField("artifact_digest")
    revision = case.reward_revision
    if not revision:
        if (name := reward_source(case.spec, settings)) == LIKELIHOOD:
            return None
        case.reward_source, revision = (name, "") if name.startswith("sha256:") else locate(name)
    return open_source(case.reward_source, revision, settings, hub_token)


def _fetch(source: Source) -> tuple[list[Path], list[File]]:
    paths = {name: source.fetch(name, unreported) for name in classifier_files(inspect_classifier(source))}
    files = [file_of(name, path) for name, path in paths.items()]
    source.check_unchanged()
    return list(paths.values()), files


def _upload(draft: Draft, paths: list[Path], settings: Settings) -> None:
    target = open_store(settings.store_uri, settings)
    for file, path in zip(draft.files, paths, strict=True):
        with tempfile.TemporaryDirectory(dir=settings.home) as scratch:  # a store may link, and the original may change
            copy = shutil.copyfile(path, Path(scratch) / file.path)
            target.upload(f"{draft_prefix(draft.key)}/{file.path}", copy, file.sha256)
