"""Committing drafts, which are files that a worker or an upload has written, as artifacts."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from greenroom.core.errors import BadInput, Damaged, NotFound
from greenroom.core.io.proto_json import to_document
from greenroom.stores import artifacts
from greenroom.stores.store import Entry, Store
from greenroom.v1.resources_pb2 import Draft, File, Receipt


def commit(store: Store, draft: Draft, receipt: Receipt | None = None) -> bool:
    """Checks a draft's files, copies them into place and writes the manifest. Returns whether the artifact is new.

    If it already exists, any of its files that are damaged are repaired from the draft.
    """
    check_names(list(draft.files))
    digest, source = artifacts.digest_of(draft.files), artifacts.draft_prefix(draft.key)
    target, drafted = artifacts.artifact_prefix(digest), store.list(source)

    def not_intact(prefix: str, files: Sequence[File]) -> list[File]:
        def is_intact(file: File) -> bool:
            try:
                return store.sha256(f"{prefix}/{file.path}") == file.sha256
            except NotFound:
                return False

        return [file for file, intact in zip(files, pool.map(is_intact, files), strict=True) if not intact]

    is_new = artifacts.MANIFEST not in store.list(target)
    with ThreadPoolExecutor(artifacts.PARALLEL_FILES) as pool:
        needed = draft.files if is_new else not_intact(target, [file for file in draft.files if file.path in drafted])
        if damaged := [file.path for file in not_intact(source, needed)]:
            for path in damaged:
                store.delete(f"{source}/{path}")
            raise Damaged(f"missing or damaged on the way to storage: {', '.join(damaged)}; a retry sends them again")
        list(pool.map(lambda file: store.copy(f"{source}/{file.path}", f"{target}/{file.path}"), needed))
    if receipt and is_new:
        store.write(f"{target}/{artifacts.RECEIPT}", json.dumps(to_document(receipt), indent=2).encode())
    if is_new or drafted:
        artifacts.write_manifest(store, draft.files)
    store.delete(source)
    return is_new


def check_names(files: list[File]) -> None:
    names = [file.path.lower() for file in files]
    if len({*names, artifacts.MANIFEST, artifacts.RECEIPT}) < len(names) + 2:
        raise BadInput(
            "file names must differ in more than letter case, and manifest.json and receipt.json are reserved"
        )


def remove_abandoned(store: Store, older_than_seconds: float, dry_run: bool = False) -> dict[str, int]:
    """Deletes the drafts that have not been written to for this long. Returns the size of each, by key."""
    drafts: dict[str, list[Entry]] = {}
    for path, entry in store.list("drafts", recursive=True).items():
        drafts.setdefault(path.partition("/")[0], []).append(entry)
    old = [key for key in drafts if max(entry.modified for entry in drafts[key]) < time.time() - older_than_seconds]
    if not dry_run:
        for key in old:
            store.delete(artifacts.draft_prefix(key))
    return {key: sum(entry.size for entry in drafts[key]) for key in old}
