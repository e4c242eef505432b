"""Sending a model's folder to a gateway on another machine."""

from collections.abc import Iterator
from pathlib import Path

from tenacity import Retrying

from greenroom.core import disk, retries
from greenroom.core.errors import Fault, NotFound, refuse
from greenroom.core.settings import MIB, Settings
from greenroom.formats.checkpoint import inspect
from greenroom.formats.classifier import files_of, inspect_classifier
from greenroom.rpc.status import translated
from greenroom.stores.source import Report, Source, open_source
from greenroom.v1.gateway_pb2_grpc import GatewayServiceStub
from greenroom.v1.resources_pb2 import File
from greenroom.v1.storage_pb2 import CreateUploadRequest, FinishUploadRequest, Upload, WriteUploadRequest

CHUNK_BYTES = MIB


def upload(folder: Path, gateway: GatewayServiceStub, settings: Settings, report: Report) -> str:
    """Sends what the server does not have yet, and returns the artifact's digest."""
    checkpoint = inspect(source := open_source(str(folder), "", settings))
    refuse(checkpoint.faults)  # before gigabytes travel
    return _send(source, checkpoint.files, gateway, settings, report)  # an adapter's base goes with it


def upload_classifier(folder: Path, gateway: GatewayServiceStub, settings: Settings) -> str:
    classifier = inspect_classifier(source := open_source(str(folder), "", settings))
    refuse([Fault("reward_model", text) for _, text in classifier.faults])
    return _send(source, files_of(classifier), gateway, settings, lambda *_: None)


def _send(source: Source, names: list[str], gateway: GatewayServiceStub, settings: Settings, report: Report) -> str:
    report("hashing", 0, 0)
    paths = {name: source.fetch(name, report) for name in names}
    files = [
        File(path=name, size_bytes=source.files[name].size, sha256=disk.sha256(path)) for name, path in paths.items()
    ]
    total = sum(file.size_bytes for file in files)

    def chunks(state: Upload) -> Iterator[WriteUploadRequest]:
        done = sum(state.received_bytes.values())
        for name, path in paths.items():
            with path.open("rb") as file:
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
