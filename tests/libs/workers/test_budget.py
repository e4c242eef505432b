import asyncio
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from greenroom.core.errors import Aborted, Exhausted, Unavailable
from greenroom.core.progress import ignore_progress
from greenroom.workers.budget import Budget
from greenroom.workers.devices import Device
from tests.support.postgres import Postgres

GPUS = [Device("cuda:0", "", 100), Device("cuda:1", "", 80)]


async def wait_reason(budget, **needs):
    """Requests a lease that has to wait. Returns the waiting task and the reported reason."""
    reason = asyncio.Future()

    async def ask():
        async with budget.lease("newcomer", lambda text, *_: reason.done() or reason.set_result(text), **needs):
            reason.done() or reason.set_result("granted")

    return asyncio.create_task(ask()), await reason


def test_work_goes_where_there_is_most_room_and_waits_for_the_rest(database_settings):
    async def scenario():
        budget, other_process = Budget(database_settings, GPUS), Budget(database_settings, GPUS)
        async with (
            budget.lease("a", ignore_progress, memory_bytes=60) as a,
            budget.lease("b", ignore_progress, memory_bytes=60) as b,
        ):
            assert (a.device.name, b.device.name) == ("cuda:0", "cuda:1") and a.token < b.token
            task, reason = await wait_reason(other_process, memory_bytes=50)
            assert reason.startswith("waiting for 50 bytes of memory")
            assert "memory" in (await budget.leases())[-1].waiting_for
        await task
        assert not await budget.leases()

    asyncio.run(scenario())


def test_exclusive_work_runs_alone_and_a_waiter_can_leave(database_settings):
    async def scenario():
        budget = Budget(database_settings, GPUS[:1])
        async with (
            budget.lease("quantizing", ignore_progress, exclusive=True),
            budget.lease("resident", ignore_progress, memory_bytes=9),
        ):
            task, reason = await wait_reason(budget, exclusive=True)
            assert reason == "waiting for GPU cuda:0, which is busy with quantizing"
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
            assert len(await budget.leases()) == 2

    asyncio.run(scenario())


def test_work_that_can_never_fit_is_refused(database_settings):
    with pytest.raises(Exhausted):
        asyncio.run(Budget(database_settings, GPUS).lease("huge", ignore_progress, memory_bytes=101).__aenter__())


def test_a_lease_that_is_not_renewed_expires_and_ends_its_block(database_settings):
    async def scenario():
        sleeper, successor = (
            Budget(database_settings.model_copy(update={"takeover_seconds": 0.2}), GPUS[:1]),
            Budget(database_settings, GPUS[:1]),
        )

        async def take_over():
            async with successor.lease("successor", ignore_progress, exclusive=True) as lease:
                return lease.token

        with pytest.raises(Unavailable, match="expired"):
            async with sleeper.lease("sleeper", ignore_progress, exclusive=True) as lease:
                with ThreadPoolExecutor() as pool:  # blocks this loop, as a pause would
                    assert pool.submit(asyncio.run, take_over()).result() > lease.token
                await asyncio.sleep(30)

    asyncio.run(scenario())


def test_background_work_is_preempted_and_queues_last(database_settings):
    async def scenario():
        budget = Budget(database_settings, GPUS[:1])
        with pytest.raises(Aborted, match="needed for newcomer"):
            async with budget.lease("profiling", ignore_progress, exclusive=True, background=True):
                task, _ = await wait_reason(budget, exclusive=True)
                await asyncio.sleep(30)
        await task
        async with budget.lease("serving", ignore_progress, memory_bytes=60):
            assert not await budget.shortages()
            foreground, _ = await wait_reason(budget, memory_bytes=60)
            background_task, reason = await wait_reason(budget, exclusive=True, background=True)
            assert "where newcomer goes first" in reason and await budget.shortages() == ["cuda:0"]
        await asyncio.gather(foreground, background_task)

    asyncio.run(scenario())


def test_each_machine_has_its_own_devices_whose_cores_others_can_lease(database_settings):
    async def scenario():
        here, there = (Budget(database_settings.model_copy(update={"machine": name}), GPUS[:1]) for name in "ab")
        whole = {"memory_bytes": 100, "exclusive": True}
        async with here.lease("ours", ignore_progress, **whole), there.lease("theirs", ignore_progress, **whole):
            task, reason = await wait_reason(here, exclusive=True, device="cuda:0", machine="b")
            assert reason == "waiting for GPU cuda:0, which is busy with theirs"
        await task

    asyncio.run(scenario())


def test_an_outage_of_the_database_costs_nobody_a_lease(settings):
    async def scenario(server):
        on_postgres = settings.model_copy(update={"database": server.new_database(), "takeover_seconds": 2})
        holder, newcomer = Budget(on_postgres, GPUS[:1]), Budget(on_postgres, GPUS[:1])
        async with holder.lease("holder", ignore_progress, exclusive=True):
            server.crash()
            time.sleep(2.1)  # blocks the loop, so that the holder cannot renew first
            server.start()
            with ThreadPoolExecutor() as pool:
                _, reason = pool.submit(asyncio.run, wait_reason(newcomer, exclusive=True)).result()
            assert "busy with holder" in reason

    with Postgres() as server:
        asyncio.run(scenario(server))
