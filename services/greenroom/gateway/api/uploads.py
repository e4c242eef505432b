"""RPC handlers for uploads, which they pass on to the storage service."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from google.protobuf.empty_pb2 import Empty

from greenroom.gateway.components import Components
from greenroom.rpc.progress import cancel_on_exit
from greenroom.v1 import storage_pb2 as pb
from greenroom.v1.resources_pb2 import Artifact

if TYPE_CHECKING:
    from greenroom.v1.storage_pb2_grpc import StorageServiceAsyncStub


@dataclass
class UploadHandlers:
    gateway: Components

    async def CreateUpload(self, request: pb.CreateUploadRequest, context: Any) -> pb.Upload:
        return await (await self._storage()).CreateUpload(request)

    async def WriteUpload(self, request_iterator: AsyncIterator[pb.WriteUploadRequest], context: Any) -> Empty:
        with cancel_on_exit((await self._storage()).WriteUpload(metadata=self.gateway.peers.credentials)) as call:
            with contextlib.suppress(asyncio.InvalidStateError):  # storage has already answered with an error
                async for chunk in request_iterator:
                    await call.write(chunk)
                await call.done_writing()
            return await call

    async def FinishUpload(self, request: pb.FinishUploadRequest, context: Any) -> Artifact:
        return await (await self._storage()).FinishUpload(request)

    async def DeleteUpload(self, request: pb.DeleteUploadRequest, context: Any) -> Empty:
        return await (await self._storage()).DeleteUpload(request)

    async def _storage(self) -> "StorageServiceAsyncStub":
        """Always the same replica, because an upload is assembled on its disk."""
        return self.gateway.peers.storage_at(await self.gateway.peers.oldest_serving("storage"))
