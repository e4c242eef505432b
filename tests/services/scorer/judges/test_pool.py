import asyncio
import contextlib
from types import SimpleNamespace

from greenroom.core.progress import ignore_progress
from greenroom.scorer.judges.pool import JudgePool
from greenroom.workers import resident
from greenroom.workers.budget import Budget
from greenroom.workers.devices import Device
from tests.support.resident_workers import Clock, FakeLauncher


def test_a_judge_stays_loaded_while_in_use_and_for_a_minute_after(settings, monkeypatch):
    clock, launcher = Clock(), FakeLauncher()
    monkeypatch.setattr(resident, "launch", launcher)
    host = SimpleNamespace(settings=settings, peers=SimpleNamespace(judge=lambda address: address))

    async def scenario():
        async with contextlib.aclosing(JudgePool(host, Budget(settings, [Device("cpu", "", 100)]), clock)) as pool:

            async def is_loaded_at(now):
                clock.now = now
                await pool.evict()
                return "brevity" in launcher.running

            spec = await pool.resolve("brevity")
            async with pool.acquire(spec, ignore_progress) as judge:
                assert judge == ("address-1", "cpu") and await is_loaded_at(1000)
            assert [await is_loaded_at(now) for now in (1059, 1060)] == [True, False]
            async with pool.acquire(spec, ignore_progress) as judge:
                assert judge == ("address-2", "cpu")
        assert not launcher.running

    asyncio.run(scenario())
