"""Work that has a device to itself, and gives way to everything else."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import grpc

from greenroom.core.errors import Aborted
from greenroom.core.progress import Report
from greenroom.rpc.server import Host
from greenroom.v1.deployer_pb2 import Deployment, ListDeploymentsRequest, WaitDeploymentRequest
from greenroom.v1.predictor_pb2 import GetLoadRequest
from greenroom.workers.budget import Budget

T = TypeVar("T")
PAUSE_SECONDS = 2
PATIENCE = 12  # times idle_seconds: how long other models must be idle before one is unloaded for background work


class PreemptibleWork:
    """Work that has had to yield is started again, until `background_patience_seconds` have passed."""

    def __init__(self, purpose: str, host: Host, budget: Budget, report: Report) -> None:
        self._purpose, self._host, self._budget, self._report = purpose, host, budget, report

    async def at(self, device: str, work: Callable[[], Awaitable[T]]) -> T:
        return await self._persist(lambda: self._alone(self._purpose, work, device))

    async def on(self, name: str, work: Callable[[str], Awaitable[T]]) -> T:
        """`work` takes the address of a deployment's predictor."""
        peers = self._host.peers

        async def attempt() -> T:
            await self._spare_others(name)
            deployment = await peers.deployer.WaitDeployment(WaitDeploymentRequest(name=name))

            async def if_loaded() -> T:
                if not await peers.is_serving(deployment.address):
                    raise Aborted("the model was unloaded meanwhile")
                return await work(deployment.address)

            purpose = f"{self._purpose} {deployment.template.deployment_id}"
            return await self._alone(purpose, if_loaded, deployment.device, deployment.machine)

        return await self._persist(attempt)

    async def _alone(self, purpose: str, work: Callable[[], Awaitable[T]], device: str, machine: str = "") -> T:
        async with self._budget.lease(
            purpose, self._report, exclusive=True, device=device, machine=machine, background=True
        ):
            return await work()

    async def _spare_others(self, name: str) -> None:
        """To load a model again would unload another, which may be between two messages."""
        peers, patience = self._host.peers, PATIENCE * self._host.settings.idle_seconds
        deployments = (await peers.deployer.ListDeployments(ListDeploymentsRequest())).deployments
        if any(own.name == name and own.state == Deployment.STATE_IDLE for own in deployments):
            for other in (d for d in deployments if d.state != Deployment.STATE_IDLE and not d.template.endpoint):
                with contextlib.suppress(grpc.RpcError):
                    is_ready = other.state == Deployment.STATE_READY
                    load = await peers.predictor(other.address).GetLoad(GetLoadRequest()) if is_ready else None
                    if other.state == Deployment.STATE_STARTING or (load and load.idle_seconds < patience):
                        raise Aborted(f"its memory is in use by {other.template.deployment_id}")

    async def _persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        start, patience = time.monotonic(), self._host.settings.background_patience_seconds
        while True:
            try:
                return await attempt()
            except Aborted as reason:
                if time.monotonic() - start > patience:
                    raise Aborted(f"the device was never quiet for long enough in {patience:g} s: {reason}") from None
                self._report(f"waiting: {reason}", 0, 0)
            await asyncio.sleep(PAUSE_SECONDS)
