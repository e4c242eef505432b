"""Creating, retrying, cancelling and tearing down a panel, by doing so to its base job and to each chain."""

import asyncio
import contextlib

from greenroom.core.errors import NotFound, WrongState
from greenroom.core.names import PanelName
from greenroom.trainer.jobs.kinds.chain import PanelBaseJob
from greenroom.trainer.jobs.lifecycle import STOPPED, JobLifecycle
from greenroom.trainer.jobs.records import CheckedJob, change_status, is_active
from greenroom.trainer.jobs.repository import JobRepository
from greenroom.trainer.panels.report import build_panel
from greenroom.trainer.tables import jobs
from greenroom.v1.job_pb2 import Job
from greenroom.v1.panel_pb2 import Panel
from greenroom.v1.submission_pb2 import Event
from greenroom.v1.trainer_pb2 import Order


class PanelLifecycle:
    """A panel is addressed by the id of its base job, which `base_id` finds."""

    def __init__(self, repository: JobRepository, lifecycle: JobLifecycle) -> None:
        self._repository, self._lifecycle = repository, lifecycle

    async def base_id(self, name: PanelName) -> str:
        with contextlib.suppress(NotFound):
            base = await self._repository.get(name.base_job) if PanelName.matches(name) else None
            if base and base.kind == PanelBaseJob.name:
                return base.job.job_id
        raise NotFound(f"there is no panel {name.id}; `greenroom ls` lists them")

    async def get(self, base_id: str) -> Panel:
        return build_panel(*await self._orders(base_id))

    async def create(self, checked: list[CheckedJob], hub_token: str) -> Panel:
        """Takes the base job first. An existing panel gains any new arms and rounds, and resumes if it had stopped."""
        base = checked[0].order

        def resume(order: Order) -> list[Event]:
            order.panel.asked_judges[:] = base.panel.asked_judges
            return _clear_faults(order)

        async def create_jobs() -> None:
            for job in checked:
                await self._add_rounds(job.order, hub_token)
                await self._lifecycle.create(job, hub_token)
            await self._repository.update(base.job.job_id, resume)

        await asyncio.shield(create_jobs())
        return await self.get(base.job.job_id)

    async def retry(self, base_id: str, hub_token: str) -> Panel:
        def resume(order: Order) -> list[Event]:
            order.job.request_time.GetCurrentTime()
            return _clear_faults(order)

        orders = await self._orders(base_id)
        stopped, panel = [order.job for order in orders if order.job.status in STOPPED], build_panel(*orders)
        if not (stopped or panel.set_aside or orders[0].panel.paused):
            raise WrongState(f"{panel.panel_id} is {panel.status}, and has no chain to retry")
        await self._repository.update(base_id, resume)
        for job in stopped:
            await self._lifecycle.retry(job.job_id, hub_token)
        return await self.get(base_id)

    async def cancel(self, base_id: str) -> Panel:
        for job in filter(is_active, [order.job for order in await self._orders(base_id)]):
            with contextlib.suppress(WrongState):  # it has just ended
                await self._lifecycle.cancel(job.job_id)
        return await self.get(base_id)

    async def teardown(self, base_id: str) -> Panel:
        if (panel := await self.get(base_id)).status == "running":
            raise WrongState(f"{panel.panel_id} is running; cancel it first")
        await self.cancel(base_id)
        for order in reversed(await self._orders(base_id)):
            await self._lifecycle.teardown(order.job.job_id)
        return await self.get(base_id)

    async def _orders(self, base_id: str) -> list[Order]:
        """The base job, and then the chains, oldest first."""
        orders = await self._repository.select(jobs.c.panel == base_id)
        return sorted(orders, key=lambda order: (order.job.job_id != base_id, order.job.create_time.ToNanoseconds()))

    async def _add_rounds(self, new: Order, hub_token: str) -> None:
        """Extends a chain that exists with fewer rounds."""
        job_id, rounds = new.job.job_id, new.chain.num_rounds

        def change(order: Order) -> list[Event]:
            order.chain.num_rounds = rounds
            if order.job.status == Job.STATUS_DONE:
                return change_status(order.job, Job.STATUS_QUEUED, f"now {rounds} rounds")
            return [Event(message=f"now {rounds} rounds")]

        async with self._lifecycle.locks[job_id]:
            if (earlier := await self._repository.find(job_id)) and rounds > earlier.chain.num_rounds:
                self._lifecycle.hub_tokens[job_id] = hub_token
                await self._repository.update(job_id, change)


def _clear_faults(base: Order) -> list[Event]:
    was_restricted = bool(base.panel.paused or base.panel.set_aside)
    for field in ("paused", "faults", "set_aside"):
        base.panel.ClearField(field)
    return [Event(message="resumed on all devices")] if was_restricted else []
