"""Predictors as child processes. Of several replicas, the oldest has them all, and the others stand by."""

import asyncio
from collections.abc import AsyncIterator, Collection

from greenroom.core.errors import NotFound, Unavailable
from greenroom.deployer.eviction import make_room
from greenroom.deployer.holds import Holds
from greenroom.deployer.supervisor import Supervisor
from greenroom.rpc.server import Host
from greenroom.v1.deployer_pb2 import Deployment, Template
from greenroom.workers.budget import Budget


class ProcessRuntime:
    def __init__(self, host: Host, holds: Holds, budget: Budget) -> None:
        self._host, self._holds, self._budget = host, holds, budget
        self._supervisors: dict[str, Supervisor] = {}
        self._lock = asyncio.Lock()

    async def reconcile(self, ids: Collection[str] | None = None) -> None:
        if self._leads:
            await asyncio.shield(self._reconcile(ids))

    async def until_ready(self, template: Template) -> AsyncIterator[Deployment]:
        if not self._leads:
            raise Unavailable("this deployer stands by for another")
        if template.deployment_id not in self._supervisors:
            await self.reconcile([template.deployment_id])
        if not (supervisor := self._supervisors.get(template.deployment_id)):
            raise NotFound(f"deployments/{template.deployment_id} has been removed")
        async for deployment in supervisor.until_ready():
            yield deployment

    async def describe(self) -> dict[str, Deployment]:
        return {deployment_id: supervisor.deployment for deployment_id, supervisor in self._supervisors.items()}

    async def make_room(self) -> None:
        await make_room(self._supervisors.values(), self._budget, self._host)

    async def aclose(self) -> None:
        await asyncio.gather(*(supervisor.stop() for supervisor in self._supervisors.values()))

    @property
    def _leads(self) -> bool:
        return self._host.replica is None or self._host.replica.is_oldest

    async def _reconcile(self, ids: Collection[str] | None) -> None:
        async with self._lock:
            found = await self._holds.desired(ids)
            desired = {key: own.template for key, own in found.items() if own.holders and not own.template.endpoint}
            for deployment_id in [
                key for key in self._supervisors if key not in desired and (ids is None or key in ids)
            ]:
                await self._supervisors.pop(deployment_id).stop()
            for deployment_id in [key for key in desired if key not in self._supervisors]:
                self._supervisors[deployment_id] = supervisor = Supervisor(
                    desired[deployment_id], self._host, self._budget
                )
                if ids is None:
                    await _leave_unless_it_fits(supervisor)


async def _leave_unless_it_fits(supervisor: Supervisor) -> None:
    """After a restart, each asks for its memory in turn. One that finds none waits for a request."""
    await supervisor.next_change()
    if supervisor.deployment.state == Deployment.STATE_STARTING and not supervisor.has_memory:
        await supervisor.unload()
