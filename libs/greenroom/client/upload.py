"""Resumable uploads to the gateway: a job's data, and a model's folder if the gateway is remote."""

import contextlib
import re
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from pathlib import Path

import grpc

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import Aborted, BadInput, Fault, NotFound, raise_faults, under_field
from greenroom.core.io.tabular import MAX_BYTES
from greenroom.core.names import UploadName
from greenroom.core.progress import Report, ignore_progress
from greenroom.core.settings import Settings
from greenroom.core.units import GIB, MIB
from greenroom.formats.checkpoint import inspect
from greenroom.formats.classifier import classifier_files, inspect_classifier
from greenroom.rpc.status import translating_rpc_errors
from greenroom.stores.artifacts import digest_of, file_of
from greenroom.stores.open_source import open_source
from greenroom.stores.source import Source
from greenroom.v1 import storage_pb2 as pb
from greenroom.v1.gateway_pb2_grpc import GatewayServiceStub
from greenroom.v1.resources_pb2 import File

CHUNK_BYTES = MIB


def upload(folder: Path, gateway: GatewayServiceStub, settings: Settings, report: Report) -> str:
    """Uploads a checkpoint, except for what the server already has, and returns the artifact's digest."""
    checkpoint = inspect(source := open_source(str(folder), "", settings))
    raise_faults(checkpoint.faults)  # before gigabytes are sent
    return _send(source, checkpoint.files, gateway, settings, report)  # an adapter's files include its base model's


def upload_classifier(folder: Path, gateway: GatewayServiceStub, settings: Settings) -> str:
    classifier = inspect_classifier(source := open_source(str(folder), "", settings))
    raise_faults(under_field("reward_model", classifier.faults))
    return _send(source, classifier_files(classifier), gateway, settings, ignore_progress)


@contextlib.contextmanager
def uploaded_data(path: Path, gateway: GatewayServiceStub, settings: Settings, report: Report) -> Iterator[str]:
    """Uploads a data file and yields its digest. The upload is deleted when the block ends."""
    if not path.is_file():
        raise BadInput.of(Fault("data", f"{path} is not a file"))
    if path.stat().st_size > MAX_BYTES:
        raise BadInput.of(Fault("data", f"{path} is over the limit of {MAX_BYTES // GIB} GiB"))
    suffix = path.suffix.lower() if re.fullmatch(r"\.\w{1,16}", path.suffix, re.ASCII) else ""
    report("hashing", 0, 0)
    # The name is unique, so that deleting this upload cannot affect another command that sends the same file.
    file = file_of(f"data-{uuid.uuid4().hex}{suffix}", path)
    try:
        yield _send_files([file], {file.path: path}, lambda: None, gateway, settings, report)
    finally:
        with contextlib.suppress(grpc.RpcError, CancelledError):  # the server deletes it after a day anyway
            gateway.DeleteUpload(pb.DeleteUploadRequest(name=UploadName(digest_of([file]).removeprefix("sha256:"))))


def _send(source: Source, names: list[str], gateway: GatewayServiceStub, settings: Settings, report: Report) -> str:
    paths = {name: source.fetch(name, report) for name in names}
    report("hashing", 0, 0)
    files = [file_of(name, path) for name, path in paths.items()]
    return _send_files(files, paths, source.check_unchanged, gateway, settings, report)


def _send_files(
    files: list[File],
    paths: dict[str, Path],
    check_unchanged: Callable[[], None],
    gateway: GatewayServiceStub,
    settings: Settings,
    report: Report,
) -> str:
    total = sum(file.size_bytes for file in files)

    def chunks(state: pb.Upload) -> Iterator[pb.WriteUploadRequest]:
        done = sum(state.received_bytes.values())
        for name, path in paths.items():
            with path.open("rb") as file:
                offset = file.seek(state.received_bytes[name])
                while data := file.read(CHUNK_BYTES):
                    yield pb.WriteUploadRequest(name=state.name, path=name, offset=offset, data=data)
                    offset, done = offset + len(data), done + len(data)
                    report("uploading", done, total)

    def resume() -> str:
        with translating_rpc_errors():
            state = gateway.CreateUpload(pb.CreateUploadRequest(files=files))
            gateway.WriteUpload(chunks(state))
            check_unchanged()
            return gateway.FinishUpload(pb.FinishUploadRequest(name=state.name)).digest

    # NotFound can mean that another client has just finished the same upload, which the next attempt will see.
    # NotFound and Aborted are also raised if the replica that received the first part has died.
    return RetryPolicy.for_requests(settings, NotFound, Aborted).call(resume)
