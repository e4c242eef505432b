"""DeployerService."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty

from greenroom.core.chores import regularly
from greenroom.core.database import Database
from greenroom.deployer.fleet import Fleet, render
from greenroom.deployer.unloading import CHECK_SECONDS
from greenroom.rpc.server import Host, Service
from greenroom.v1 import deployer_pb2 as pb
from greenroom.v1 import deployer_pb2_grpc as stubs
from greenroom.v1.resources_pb2 import Progress
from greenroom.v1.storage_pb2 import GetArtifactRequest
from greenroom.workers.budget import Budget
from greenroom.workers.devices import find_hardware


class Deployer(stubs.DeployerServiceServicer):
    def __init__(self, host: Host, fleet: Fleet) -> None:
        self._peers, self._fleet = host.peers, fleet

    async def RenderTemplate(self, request: pb.RenderTemplateRequest, context: Any) -> pb.Template:
        artifact = await self._peers.storage.GetArtifact(GetArtifactRequest(digest=request.artifact_digest))
        template = render(artifact.digest, request.holder, request.memory_bytes, request.engine)
        existing = self._fleet.find(template)
        return existing.template if existing else template

    async def CreateDeployment(
        self, request: pb.CreateDeploymentRequest, context: Any
    ) -> AsyncIterator[pb.CreateDeploymentResponse]:
        supervisor, shared = await self._fleet.hold(request.template, request.holder)
        async for deployment in supervisor.until_ready():
            if deployment.state == pb.Deployment.STATE_READY:
                yield pb.CreateDeploymentResponse(result=deployment, cached=shared)
            else:
                yield pb.CreateDeploymentResponse(progress=Progress(activity=deployment.reason))

    async def WaitDeployment(self, request: pb.WaitDeploymentRequest, context: Any) -> pb.Deployment:
        return [deployment async for deployment in self._fleet.get(request.name).until_ready()][-1]

    async def ListDeployments(self, request: pb.ListDeploymentsRequest, context: Any) -> pb.ListDeploymentsResponse:
        return pb.ListDeploymentsResponse(deployments=await self._fleet.describe())

    async def ReleaseDeployment(self, request: pb.ReleaseDeploymentRequest, context: Any) -> Empty:
        await self._fleet.release(request.holder)
        return Empty()


@contextlib.asynccontextmanager
async def _open(host: Host) -> AsyncIterator[Deployer]:
    with (
        contextlib.closing(Database(host.settings.home, Path(__file__).parent)) as database,
        contextlib.closing(Budget(host.settings.home, find_hardware(host.settings).devices)) as budget,
    ):
        fleet = Fleet(host, database, budget)
        try:
            await fleet.restore()
            async with regularly(fleet.make_room, CHECK_SECONDS):
                yield Deployer(host, fleet)
        finally:
            await fleet.close()


SERVICE = Service("deployer", pb.DESCRIPTOR, stubs.add_DeployerServiceServicer_to_server, _open)
