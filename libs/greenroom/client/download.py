"""Downloading an artifact's files into a folder."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from greenroom.core.errors import BadInput, Damaged
from greenroom.core.io import disk
from greenroom.core.names import uri_to_path
from greenroom.core.progress import Report
from greenroom.core.units import MIB
from greenroom.formats.checkpoint import OPTIMIZER
from greenroom.rpc.status import translating_rpc_errors
from greenroom.v1.gateway_pb2_grpc import GatewayServiceStub
from greenroom.v1.resources_pb2 import Artifact, File
from greenroom.v1.storage_pb2 import ReadArtifactRequest


def download(
    artifact: Artifact, folder: Path, gateway: GatewayServiceStub, is_local: bool, report: Report
) -> list[File]:
    """Overwrites nothing, and resumes an interrupted download. If the mesh `is_local`, its folder is read directly."""
    files = {file.path: file for file in artifact.files if file.path != OPTIMIZER}
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file; name a new folder")
    for path in folder.glob("[!.]*"):
        if path.name not in files or path.is_dir() or disk.sha256(path) != files[path.name].sha256:
            raise BadInput(f"{folder} holds {path.name} already; name a new folder, so that nothing is overwritten")
    missing = [file for file in files.values() if not (folder / file.path).exists()]
    total = sum(file.size_bytes for file in missing)
    disk.require_room(folder, total)

    def chunks(name: str) -> Iterator[bytes]:
        if is_local and artifact.uri.startswith("file:"):
            with (Path(uri_to_path(artifact.uri)) / name).open("rb") as stored:
                yield from iter(lambda: stored.read(MIB), b"")
            return
        with translating_rpc_errors():
            for chunk in gateway.ReadArtifact(ReadArtifactRequest(digest=artifact.digest, path=name)):
                yield chunk.data

    done = 0
    for file in missing:
        with disk.replacing(folder / Path(file.path).name) as partial, partial.open("wb") as out:
            digest = hashlib.sha256()
            for data in chunks(file.path):
                digest.update(data)
                report("exporting", done := done + out.write(data), total)
            if digest.hexdigest() != file.sha256:
                raise Damaged(f"{file.path} of {artifact.uri} does not match its checksum")
    return [*files.values()]
