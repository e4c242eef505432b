"""GatewayService's methods for files on their way in and out, which storage answers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from google.protobuf.empty_pb2 import Empty

from greenroom.rpc.progress import cancelled_after
from greenroom.rpc.server import Host
from greenroom.v1 import storage_pb2 as pb
from greenroom.v1.resources_pb2 import Artifact

if TYPE_CHECKING:
    from greenroom.v1.storage_pb2_grpc import StorageServiceAsyncStub


class UploadMethods:
    _host: Host

    async def CreateUpload(self, request: pb.CreateUploadRequest, context: Any) -> pb.Upload:
        return await (await self._uploads()).CreateUpload(request)

    async def WriteUpload(self, request_iterator: AsyncIterator[pb.WriteUploadRequest], context: Any) -> Empty:
        with cancelled_after((await self._uploads()).WriteUpload(metadata=self._host.peers.credentials)) as call:
            with contextlib.suppress(asyncio.InvalidStateError):  # storage has answered, with an error
                async for chunk in request_iterator:
                    await call.write(chunk)
                await call.done_writing()
            return await call

    async def FinishUpload(self, request: pb.FinishUploadRequest, context: Any) -> Artifact:
        return await (await self._uploads()).FinishUpload(request)

    async def DeleteUpload(self, request: pb.DeleteUploadRequest, context: Any) -> Empty:
        return await (await self._uploads()).DeleteUpload(request)

    async def ReadArtifact(
        self, request: pb.ReadArtifactRequest, context: Any
    ) -> AsyncIterator[pb.ReadArtifactResponse]:
        with cancelled_after(self._host.peers.storage.ReadArtifact(request)) as call:
            async for chunk in call:
                yield chunk

    async def _uploads(self) -> "StorageServiceAsyncStub":
        """An upload is gathered on one replica's disk."""
        return self._host.peers.storage_at(await self._host.peers.oldest_serving("storage"))
