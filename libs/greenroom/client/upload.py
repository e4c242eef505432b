"""Sending a model's folder to a gateway on another machine."""

from collections.abc import Iterator
from pathlib import Path

from tenacity import Retrying

from greenroom.core import disk, retries
from greenroom.core.errors import NotFound, refuse
from greenroom.core.settings import MIB, Settings
from greenroom.formats.checkpoint import inspect
from greenroom.rpc.status import translated
from greenroom.stores.source import CHECKPOINT_FILE, Report, open_source
from greenroom.v1.gateway_pb2_grpc import GatewayServiceStub
from greenroom.v1.resources_pb2 import File
from greenroom.v1.storage_pb2 import CreateUploadRequest, FinishUploadRequest, Upload, WriteUploadRequest

CHUNK_BYTES = MIB


def upload(folder: Path, gateway: GatewayServiceStub, settings: Settings, report: Report) -> str:
    """Sends what the server does not have yet, and returns the artifact's digest."""
    source = open_source(str(folder), "", settings)
    checkpoint = inspect(source)
    refuse(checkpoint.faults)  # before gigabytes travel
    names = [
        n
        for n in source.files
        if CHECKPOINT_FILE.fullmatch(n) and (n in checkpoint.shards or not n.endswith(".safetensors"))
    ]
    report("hashing", 0, 0)
    files = [File(path=name, size_bytes=source.files[name].size, sha256=disk.sha256(folder / name)) for name in names]
    total = sum(file.size_bytes for file in files)

    def chunks(state: Upload) -> Iterator[WriteUploadRequest]:
        done = sum(state.received_bytes.values())
        for name in names:
            with (folder / name).open("rb") as file:
                offset = file.seek(state.received_bytes[name])
                while data := file.read(CHUNK_BYTES):
                    yield WriteUploadRequest(name=state.name, path=name, offset=offset, data=data)
                    offset, done = offset + len(data), done + len(data)
                    report("uploading", done, total)

    def resume() -> str:
        with translated():
            state = gateway.CreateUpload(CreateUploadRequest(files=files))
            gateway.WriteUpload(chunks(state))
            source.check_unchanged()
            return gateway.FinishUpload(FinishUploadRequest(name=state.name)).digest

    # NotFound: another client has just finished the same upload, as the next try learns.
    return Retrying(**retries.policy(settings, NotFound))(resume)
