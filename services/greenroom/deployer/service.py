"""DeployerService: holds and releases deployments, and reports their state."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty

from greenroom.core import endpoints
from greenroom.core.db.database import Database
from greenroom.core.names import DeploymentName
from greenroom.deployer import templater
from greenroom.deployer.holds import Holds
from greenroom.deployer.process_runtime import ProcessRuntime
from greenroom.deployer.relay import Relay
from greenroom.deployer.runtime import Runtime
from greenroom.rpc.server import Host, Service
from greenroom.v1 import deployer_pb2 as pb
from greenroom.v1 import deployer_pb2_grpc as stubs
from greenroom.v1 import predictor_pb2, predictor_pb2_grpc
from greenroom.v1.resources_pb2 import Progress
from greenroom.v1.storage_pb2 import GetArtifactRequest
from greenroom.workers import eviction
from greenroom.workers.budget import Budget
from greenroom.workers.devices import find_hardware


class Deployer(stubs.DeployerServiceServicer):
    def __init__(self, host: Host, holds: Holds, runtime: Runtime, relay: Relay) -> None:
        self._host, self._holds, self._runtime, self.relay = host, holds, runtime, relay

    async def RenderTemplate(self, request: pb.RenderTemplateRequest, context: Any) -> pb.Template:
        if not request.endpoint:
            await self._host.peers.storage.GetArtifact(GetArtifactRequest(digest=request.artifact_digest))
        return await self._holds.existing_or_same(templater.render_template(request, self._host.settings))

    async def CreateDeployment(
        self, request: pb.CreateDeploymentRequest, context: Any
    ) -> AsyncIterator[pb.CreateDeploymentResponse]:
        template, is_shared = await self._holds.hold(request.template, request.holder)
        await self._runtime.reconcile([template.deployment_id])
        async for deployment in self._until_ready(template):
            if deployment.state == pb.Deployment.STATE_READY:
                yield pb.CreateDeploymentResponse(result=deployment, cached=is_shared)
            else:
                yield pb.CreateDeploymentResponse(progress=Progress(activity=deployment.reason))

    async def WaitDeployment(self, request: pb.WaitDeploymentRequest, context: Any) -> pb.Deployment:
        template = await self._holds.running_template(request.name)
        return [deployment async for deployment in self._until_ready(template)][-1]

    async def ListDeployments(self, request: pb.ListDeploymentsRequest, context: Any) -> pb.ListDeploymentsResponse:
        states, listed = await self._runtime.describe(), pb.ListDeploymentsResponse()
        for deployment_id, (template, holders) in (await self._holds.desired()).items():
            if holders and (state := self._relayed(template) if template.endpoint else states.get(deployment_id)):
                listed.deployments.add(holders=sorted(holders)).MergeFrom(state)
        return listed

    async def ReleaseDeployment(self, request: pb.ReleaseDeploymentRequest, context: Any) -> Empty:
        async def release() -> None:
            park = request.park and self._host.settings.runtime == "kubernetes"
            await self._runtime.reconcile(await self._holds.release(request.holder, park))

        await asyncio.shield(release())
        return Empty()

    async def _until_ready(self, template: pb.Template) -> AsyncIterator[pb.Deployment]:
        if template.endpoint:
            endpoints.allowed(template.endpoint, self._host.settings)
            yield self._relayed(template)
        else:
            async for deployment in self._runtime.until_ready(template):
                yield deployment

    def _relayed(self, template: pb.Template) -> pb.Deployment:
        """An endpoint's deployment, which is always ready: this process's relay serves it."""
        return pb.Deployment(
            name=DeploymentName(template.deployment_id),
            template=template,
            state=pb.Deployment.STATE_READY,
            address=self._host.address,
            device="endpoint",
            machine=endpoints.parse(template.endpoint).origin,
        )


@contextlib.asynccontextmanager
async def _open(host: Host) -> AsyncIterator[Deployer]:
    settings = host.settings
    async with contextlib.AsyncExitStack() as stack:
        holds = Holds(stack.enter_context(contextlib.closing(Database(settings, Path(__file__).parent))))
        runtime: Runtime
        if settings.runtime == "kubernetes":
            from greenroom.deployer.kserve import KServe  # the Kubernetes client is slow to import

            runtime = KServe(host, holds)
        else:
            budget = stack.enter_context(contextlib.closing(Budget(settings, find_hardware(settings).devices)))
            runtime = await stack.enter_async_context(contextlib.aclosing(ProcessRuntime(host, holds, budget)))
            await runtime.reconcile()
            unloading = host.loops.every(eviction.CHECK_SECONDS, "unloading idle predictors", runtime.evict)
            await stack.enter_async_context(unloading)
        reconciling = host.loops.every(settings.takeover_seconds / 2, "reconciling deployments", runtime.reconcile)
        await stack.enter_async_context(reconciling)
        relay = await stack.enter_async_context(contextlib.aclosing(Relay(settings, holds)))
        yield Deployer(host, holds, runtime, relay)


def _add_to_server(deployer: Deployer, server: Any) -> None:
    stubs.add_DeployerServiceServicer_to_server(deployer, server)
    predictor_pb2_grpc.add_PredictorServiceServicer_to_server(deployer.relay, server)


SERVICE = Service("deployer", pb.DESCRIPTOR, _add_to_server, _open, more_protos=(predictor_pb2.DESCRIPTOR,))
