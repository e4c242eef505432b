"""StorageService: artifacts, their holders, uploads and garbage collection."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty

from greenroom.core.aio.locks import KeyedLocks
from greenroom.core.db.database import Database
from greenroom.core.errors import NotFound
from greenroom.core.io import disk
from greenroom.core.names import UploadName
from greenroom.rpc.server import Host, Service
from greenroom.storage import drafts
from greenroom.storage.catalog import Catalog
from greenroom.storage.owner_marks import OwnerMarks
from greenroom.storage.uploads import Uploads
from greenroom.stores.artifacts import artifact_prefix, digest_of
from greenroom.stores.open_store import open_store
from greenroom.v1 import storage_pb2 as pb
from greenroom.v1 import storage_pb2_grpc as stubs
from greenroom.v1.resources_pb2 import Artifact

DRAFT_SECONDS = 7 * 24 * 3600
UPLOAD_SECONDS = 24 * 3600  # how long an upload waits to be submitted
SWEEP_SECONDS = 3600
UPLOADER = "(upload)"
CHUNK_BYTES = 2 * 2**20


class Storage(stubs.StorageServiceServicer):
    def __init__(self, host: Host, database: Database) -> None:
        self._store = open_store(host.settings.store_uri, host.settings)
        marks = OwnerMarks(database, self._store, host.settings.home)
        self._catalog = Catalog(database, self._store, marks, host.locks("artifacts"))
        self._uploads = Uploads(host.settings)
        self._locks, self._home = KeyedLocks(), host.settings.home
        self._bytes = host.telemetry.meter.create_counter("greenroom.storage.bytes", "By", "Bytes of new artifacts")

    async def CreateArtifact(self, request: pb.CreateArtifactRequest, context: Any) -> pb.CreateArtifactResponse:
        receipt = request.receipt if request.HasField("receipt") else None
        artifact, is_new = await self._catalog.create(request.draft, request.holder, receipt=receipt)
        self._bytes.add(artifact.size_bytes if is_new else 0)
        return pb.CreateArtifactResponse(artifact=artifact, cached=not is_new)

    async def GetArtifact(self, request: pb.GetArtifactRequest, context: Any) -> Artifact:
        return await self._catalog.get(request.digest)

    async def ReadArtifact(
        self, request: pb.ReadArtifactRequest, context: Any
    ) -> AsyncIterator[pb.ReadArtifactResponse]:
        sizes = {file.path: file.size_bytes for file in (await self._catalog.get(request.digest)).files}
        if request.path not in sizes:
            raise NotFound(f"artifact {request.digest} has no file {request.path!r}")
        key, size = f"{artifact_prefix(request.digest)}/{request.path}", sizes[request.path]
        for offset in range(0, size, CHUNK_BYTES):
            data = await asyncio.to_thread(self._store.read, key, offset, min(CHUNK_BYTES, size - offset))
            yield pb.ReadArtifactResponse(data=data)

    async def HoldArtifact(self, request: pb.HoldArtifactRequest, context: Any) -> Artifact:
        return await self._catalog.hold(request.digest, request.holder)

    async def ReleaseArtifacts(self, request: pb.ReleaseArtifactsRequest, context: Any) -> Empty:
        await self._catalog.release(request.holder)
        return Empty()

    async def CollectGarbage(self, request: pb.CollectGarbageRequest, context: Any) -> pb.Garbage:
        garbage = pb.Garbage()
        for cache in ("downloads", "scratch", "uploads"):
            for path, size in (await asyncio.to_thread(disk.trim, self._home / cache, 0, request.dry_run)).items():
                garbage.items.add(kind=cache, name=path.name, size_bytes=size)
        old = await asyncio.to_thread(drafts.remove_abandoned, self._store, DRAFT_SECONDS, request.dry_run)
        garbage.items.extend(pb.Garbage.Item(kind="draft", name=key, size_bytes=size) for key, size in old.items())
        return garbage

    async def CreateUpload(self, request: pb.CreateUploadRequest, context: Any) -> pb.Upload:
        key = digest_of(request.files).removeprefix("sha256:")
        async with self._locks[key]:
            if await self._hold_uploaded(key):
                received = {file.path: file.size_bytes for file in request.files}
            else:
                received = await asyncio.to_thread(self._uploads.create, key, list(request.files))
        return pb.Upload(name=UploadName(key), received_bytes=received)

    async def WriteUpload(self, request_iterator: AsyncIterator[pb.WriteUploadRequest], context: Any) -> Empty:
        async for chunk in request_iterator:
            key = UploadName(chunk.name).id
            async with self._locks[key]:
                await asyncio.to_thread(self._uploads.append, key, chunk.path, chunk.offset, chunk.data)
        return Empty()

    async def FinishUpload(self, request: pb.FinishUploadRequest, context: Any) -> Artifact:
        key = UploadName(request.name).id
        async with self._locks[key]:
            if artifact := await self._hold_uploaded(key):
                return artifact
            draft = await asyncio.to_thread(self._uploads.finish, key, self._store)
            artifact, _ = await self._catalog.create(draft, UPLOADER, time.time() + UPLOAD_SECONDS)
        self._bytes.add(artifact.size_bytes)
        return artifact

    async def DeleteUpload(self, request: pb.DeleteUploadRequest, context: Any) -> Empty:
        key = UploadName(request.name).id
        async with self._locks[key]:
            await asyncio.to_thread(self._uploads.remove, key, self._store)
            await self._catalog.release_one(f"sha256:{key}", UPLOADER)
        return Empty()

    async def _hold_uploaded(self, key: str) -> Artifact | None:
        with contextlib.suppress(NotFound):
            return await self._catalog.hold(f"sha256:{key}", UPLOADER, time.time() + UPLOAD_SECONDS)
        return None

    async def sweep(self) -> None:
        await self._catalog.mark_all()
        await self._catalog.release_expired()
        await asyncio.to_thread(drafts.remove_abandoned, self._store, DRAFT_SECONDS)


@contextlib.asynccontextmanager
async def _open(host: Host) -> AsyncIterator[Storage]:
    with contextlib.closing(Database(host.settings, Path(__file__).parent)) as database:
        storage = Storage(host, database)
        async with host.loops.every(SWEEP_SECONDS, "sweeping the store", storage.sweep):
            yield storage


SERVICE = Service("storage", pb.DESCRIPTOR, stubs.add_StorageServiceServicer_to_server, _open)
