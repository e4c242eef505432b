"""The layout of the artifact store.

drafts/<key>/<file>                  written by a worker or an upload, not yet checked
drafts/<key>/journal/<file>.done     the size and hash of each file that the quantizer has finished
artifacts/<hash>/<file>              a checkpoint, as `transformers` loads it
artifacts/<hash>/receipt.json        what quantizing cost
artifacts/<hash>/manifest.json       written last: without it there is no artifact
owners/<hash>/<mesh>                 empty; an artifact stays for as long as any mesh has one
"""

import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from greenroom.core.errors import Damaged, NotFound, WrongState
from greenroom.core.io import disk
from greenroom.core.names import fingerprint
from greenroom.core.settings import Settings
from greenroom.stores.open_store import open_store
from greenroom.stores.store import Store
from greenroom.v1.resources_pb2 import Artifact, Draft, File

MANIFEST, RECEIPT, JOURNAL, OWNERS = "manifest.json", "receipt.json", "journal", "owners"
MANIFEST_VERSION = 1
PARALLEL_FILES = 4


def digest_of(files: Iterable[File]) -> str:
    """An artifact's digest: the hash of its files' names, sizes and hashes."""
    return "sha256:" + fingerprint(*sorted(f"{file.path} {file.size_bytes} {file.sha256}" for file in files))


def draft_prefix(key: str) -> str:
    return f"drafts/{key}"


def artifact_prefix(digest: str) -> str:
    return f"artifacts/{digest.removeprefix('sha256:')}"


def relocate(store: Store, *found: Artifact) -> None:
    """Updates the URIs of artifacts in a stored record, since the store may have moved."""
    for artifact in found:
        if artifact.uri:
            artifact.uri = store.uri(artifact_prefix(artifact.digest))


def file_of(name: str, path: Path) -> File:
    return File(path=name, size_bytes=path.stat().st_size, sha256=disk.sha256(path))


def draft_of(folder: Path, settings: Settings) -> Draft:
    """Uploads the files of a folder as a new draft. They must not change afterwards."""
    store, key = open_store(settings.store_uri, settings), os.urandom(32).hex()

    def send(path: Path) -> File:
        file = file_of(path.name, path)
        store.upload(f"{draft_prefix(key)}/{path.name}", path, file.sha256)
        return file

    with ThreadPoolExecutor(PARALLEL_FILES) as pool:
        return Draft(key=key, files=pool.map(send, sorted(folder.iterdir())))


def write_manifest(store: Store, files: Iterable[File]) -> None:
    rows = [{"path": file.path, "size_bytes": file.size_bytes, "sha256": file.sha256} for file in files]
    manifest = json.dumps({"version": MANIFEST_VERSION, "files": rows}, indent=1)
    store.write(f"{artifact_prefix(digest_of(files))}/{MANIFEST}", manifest.encode())


def read_artifact(store: Store, digest: str) -> Artifact:
    prefix = artifact_prefix(digest)
    try:
        manifest = json.loads(store.read(f"{prefix}/{MANIFEST}"))
        if manifest["version"] > MANIFEST_VERSION:
            raise WrongState(f"artifact {digest} was written by a newer Greenroom; upgrade this one")
        files = [File(**row) for row in manifest["files"]]
    except NotFound:
        raise NotFound(f"there is no artifact {digest}") from None
    except (ValueError, KeyError, TypeError):
        files = []
    if digest_of(files) != digest:
        raise Damaged(f"the manifest of artifact {digest} does not match its digest")
    return Artifact(digest=digest, uri=store.uri(prefix), size_bytes=sum(f.size_bytes for f in files), files=files)


def local_copy(digest: str, settings: Settings, scratch: Path | None = None) -> Path:
    """A local folder with an artifact's files, checked against their hashes.

    Files in a folder store are used in place. Others are downloaded to `scratch`, or else to the cache.
    """
    store = open_store(settings.store_uri, settings)
    artifact, prefix = read_artifact(store, digest), artifact_prefix(digest)
    in_place = store.folder(prefix)
    folder = (
        in_place
        or (scratch and scratch / prefix)
        or disk.cache_entry(settings.home / "downloads", Path(prefix).name, settings.cache_bytes)
    )

    def fetch(file: File) -> None:
        def intact() -> bool:
            return (folder / file.path).is_file() and disk.sha256(folder / file.path) == file.sha256

        if intact():
            return
        if not in_place:
            store.download(f"{prefix}/{file.path}", folder / file.path)
        if in_place or not intact():
            advice = "tear down the submissions that use it, and submit again"
            raise Damaged(f"{file.path} of {artifact.uri} does not match its checksum; {advice}")

    with ThreadPoolExecutor(PARALLEL_FILES) as pool:
        list(pool.map(fetch, artifact.files))
    return folder
