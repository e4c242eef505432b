"""Low-priority work, such as profiling, that has a device to itself until anything else needs it."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

import grpc

from greenroom.core.aio.retries import RetryPolicy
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
    """Restarts work whenever its lease is preempted, for up to `background_patience_seconds`."""

    def __init__(self, purpose: str, host: Host, budget: Budget, report: Report) -> None:
        self._purpose, self._host, self._budget, self._report = purpose, host, budget, report

    async def run_on_device(self, device: str, work: Callable[[], Awaitable[T]]) -> T:
        """Runs `work` on a device."""
        return await self._with_restarts(lambda: self._under_lease(self._purpose, work, device))

    async def run_on_deployment(self, name: str, work: Callable[[str], Awaitable[T]]) -> T:
        """Runs `work` on the device of the deployment `name`, and passes it the predictor's address."""
        peers = self._host.peers

        async def attempt() -> T:
            await self._spare_others(name)
            deployment = await peers.deployer.WaitDeployment(WaitDeploymentRequest(name=name))

            async def if_loaded() -> T:
                if not await peers.is_serving(deployment.address):
                    raise Aborted("the model was unloaded meanwhile")
                return await work(deployment.address)

            purpose = f"{self._purpose} {deployment.template.deployment_id}"
            return await self._under_lease(purpose, if_loaded, deployment.device, deployment.machine)

        return await self._with_restarts(attempt)

    async def _under_lease(self, purpose: str, work: Callable[[], Awaitable[T]], device: str, machine: str = "") -> T:
        async with self._budget.lease(
            purpose, self._report, exclusive=True, device=device, machine=machine, background=True
        ):
            return await work()

    async def _spare_others(self, name: str) -> None:
        """Raises Aborted if loading this deployment could evict a model that is in the middle of a chat."""
        peers, patience = self._host.peers, PATIENCE * self._host.settings.idle_seconds
        deployments = (await peers.deployer.ListDeployments(ListDeploymentsRequest())).deployments
        if any(d.name == name and d.state == Deployment.STATE_IDLE for d in deployments):
            for other in (d for d in deployments if d.state != Deployment.STATE_IDLE and not d.template.endpoint):
                with contextlib.suppress(grpc.RpcError):
                    is_ready = other.state == Deployment.STATE_READY
                    load = await peers.predictor(other.address).GetLoad(GetLoadRequest()) if is_ready else None
                    if other.state == Deployment.STATE_STARTING or (load and load.idle_seconds < patience):
                        raise Aborted(f"its memory is in use by {other.template.deployment_id}")

    async def _with_restarts(self, attempt: Callable[[], Awaitable[T]]) -> T:
        patience = self._host.settings.background_patience_seconds
        policy = RetryPolicy(PAUSE_SECONDS, max_delay=PAUSE_SECONDS, max_seconds=patience, errors=(Aborted,))
        try:
            return await policy.call_async(attempt, on_retry=lambda reason: self._report(f"waiting: {reason}", 0, 0))
        except Aborted as reason:
            raise Aborted(f"the device was never quiet for long enough in {patience:g} s: {reason}") from None
