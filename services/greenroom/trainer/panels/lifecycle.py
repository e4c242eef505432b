"""What users do to a panel, which is done to its base and to each of its chains."""

import asyncio
import contextlib

from greenroom.core.errors import NotFound, WrongState
from greenroom.core.names import PANEL_PREFIX, is_panel, resource_id
from greenroom.trainer.jobs.lifecycle import STOPPED, JobLifecycle
from greenroom.trainer.jobs.records import is_active
from greenroom.trainer.jobs.repository import JobRepository
from greenroom.trainer.panels.report import panel_of
from greenroom.trainer.preflight.checks import CheckedJob
from greenroom.v1.job_pb2 import Job
from greenroom.v1.panel_pb2 import Panel
from greenroom.v1.submission_pb2 import Event
from greenroom.v1.trainer_pb2 import Order


class PanelLifecycle:
    def __init__(self, repository: JobRepository, lifecycle: JobLifecycle) -> None:
        self._repository, self._lifecycle = repository, lifecycle

    async def base(self, name: str) -> Order:
        panel_id = resource_id(name, "panels")
        with contextlib.suppress(NotFound):
            if (
                is_panel(panel_id)
                and (order := await self._repository.get(panel_id.removeprefix(PANEL_PREFIX))).panel.judges
            ):
                return order
        raise NotFound(f"there is no panel {panel_id}; `greenroom ls` lists them")

    async def describe(self, base: Order) -> Panel:
        first, *chains = await self._repository.of_panel(base.job.job_id)
        return panel_of(first, chains)

    async def create(self, checked: list[CheckedJob], hub_token: str, validate_only: bool) -> Panel:
        """A panel that exists gains the arms and rounds that are new, and goes on if it had stopped."""

        async def create_all() -> Order:
            base, *_ = [await self._lifecycle.create(each, hub_token) for each in checked]
            return await self._resume(base, checked[0].order)

        if validate_only:
            return panel_of(checked[0].order, [each.order for each in checked[1:]])
        return await self.describe(await asyncio.shield(create_all()))

    async def retry(self, name: str, hub_token: str) -> Panel:
        panel = await self.describe(base := await self.base(name))
        stopped = [job.job_id for job in await self._jobs(base) if job.status in STOPPED]
        if not (stopped or panel.set_aside or base.panel.paused):
            raise WrongState(f"{panel.panel_id} is {panel.status}, and has no chain to retry")
        await self._resume(base, None)
        for job_id in stopped:
            await self._lifecycle.retry(job_id, hub_token)
        return await self.describe(base)

    async def cancel(self, name: str) -> Panel:
        for job in filter(is_active, await self._jobs(base := await self.base(name))):
            with contextlib.suppress(WrongState):  # it has just ended
                await self._lifecycle.cancel(job.job_id)
        return await self.describe(base)

    async def teardown(self, name: str) -> Panel:
        if (panel := await self.describe(base := await self.base(name))).status == "running":
            raise WrongState(f"{panel.panel_id} is running; cancel it first")
        await self.cancel(name)
        for job in reversed(await self._jobs(base)):
            await self._lifecycle.teardown(job.job_id)
        return await self.describe(base)

    async def _jobs(self, base: Order) -> list[Job]:
        return [order.job for order in await self._repository.of_panel(base.job.job_id)]

    async def _resume(self, base: Order, asked: Order | None) -> Order:
        def change(order: Order) -> list[Event]:
            was_held = bool(order.panel.paused or order.panel.set_aside)
            for field in ("paused", "faults", "set_aside"):
                order.panel.ClearField(field)
            if asked:
                order.panel.asked_judges[:] = asked.panel.asked_judges
            else:
                order.job.request_time.GetCurrentTime()
            return [Event(message="going on, with every device")] if was_held else []

        return await self._repository.update(base.job.job_id, change)
