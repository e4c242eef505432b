"""Loading on demand, restarting and evicting, with fake processes, an injected clock and a real budget."""

import asyncio

import pytest

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.progress import ignore_progress
from greenroom.workers import resident
from greenroom.workers.budget import Budget
from greenroom.workers.devices import Device
from greenroom.workers.eviction import evict_one
from greenroom.workers.resident import ResidentWorker, State
from tests.support.resident_workers import Clock, FakeLauncher, until


class FakeWorkload:
    service = kind = "predictor"
    restart_policy = RetryPolicy(0.001, max_attempts=2)

    def __init__(self, name, clock):
        self.name, self.purpose, self.payload, self._clock = name, f"serving {name}", {"name": name}, clock
        self.last_use_time, self.accepts_drain = clock(), True

    async def prepare(self, report):
        return 40

    async def is_healthy(self, address):
        return True

    async def idle_seconds(self, address):
        return self._clock() - self.last_use_time

    async def drain(self, address):
        return self.accepts_drain


class Machine:
    """A device with memory for two workers."""

    def __init__(self, settings):
        self.settings, self.clock, self.launcher, self.workers = settings, Clock(), FakeLauncher(), {}
        self.budget = Budget(settings, [Device("cpu", "", 100)])

    def add(self, name):
        self.workers[name] = ResidentWorker(FakeWorkload(name, self.clock), self.budget, self.settings, self.clock)
        return self.workers[name]

    async def fill_and_queue(self):
        """Loads `old` at time 0 and `recent` at time 10. Returns `new`, which waits for memory."""
        await load(self.add("old"))
        self.clock.now = 10
        await load(self.add("recent"))
        (new := self.add("new")).start()
        await until(lambda: "of memory" in new.status.activity)
        return new

    async def evict_at(self, now, **limits):
        self.clock.now = now
        await evict_one(self.workers, self.budget, min_idle_seconds=30, **limits)
        return {name for name, worker in self.workers.items() if worker.status.state is State.UNLOADED}

    def run(self, scenario):
        async def run_and_stop():
            try:
                await asyncio.wait_for(scenario(), 60)
            finally:
                await asyncio.gather(*(worker.stop() for worker in self.workers.values()))
            assert not self.launcher.running and not await self.budget.leases()

        asyncio.run(run_and_stop())


@pytest.fixture
def machine(settings, monkeypatch):
    machine = Machine(settings)
    monkeypatch.setattr(resident, "launch", machine.launcher)
    return machine


async def load(worker):
    return [status async for status in worker.load()][-1]


def test_concurrent_callers_share_one_process(machine):
    async def scenario():
        worker = machine.add("model")
        assert [status.address for status in await asyncio.gather(load(worker), load(worker))] == ["address-1"] * 2

    machine.run(scenario)


def test_waiting_work_evicts_the_least_recently_used_once_it_has_been_idle_long_enough(machine):
    async def scenario():
        new = await machine.fill_and_queue()
        assert await machine.evict_at(29) == set()
        assert await machine.evict_at(50) == {"old"}
        assert (await load(new)).state is State.READY
        assert await machine.evict_at(1000) == {"old"}

    machine.run(scenario)


def test_a_worker_that_a_lease_uses_or_that_has_just_got_a_request_is_not_evicted(machine):
    async def scenario():
        await machine.fill_and_queue()
        machine.workers["old"].workload.accepts_drain = False
        assert await machine.evict_at(50) == set()
        async with machine.budget.lease("load test", ignore_progress, uses="old"):
            assert await machine.evict_at(50) == {"recent"}

    machine.run(scenario)


def test_a_worker_is_unloaded_at_its_idle_limit_and_loaded_again_on_demand(machine):
    async def scenario():
        await load(worker := machine.add("model"))
        assert await machine.evict_at(59, max_idle_seconds=60) == set()
        assert await machine.evict_at(60, max_idle_seconds=60) == {"model"}
        assert not machine.launcher.running and not await machine.budget.leases()
        assert (await load(worker)).address == "address-2"

    machine.run(scenario)


def test_a_worker_that_nobody_asked_for_stays_unloaded_if_it_does_not_fit(machine):
    async def scenario():
        for name in "abc":
            await machine.add(name).start_if_it_fits()
        await until(lambda: len(machine.launcher.running) == 2)
        assert machine.workers["c"].status.state is State.UNLOADED and not await machine.budget.shortages()

    machine.run(scenario)


def test_only_crashes_in_quick_succession_fail_a_worker_and_the_next_caller_tries_again(machine):
    async def crash_after(seconds):
        worker = machine.workers["model"]
        pid, machine.clock.now = worker.status.pid, machine.clock.now + seconds
        machine.launcher.running["model"].crash()
        await until(lambda: worker.status.pid > pid or worker.status.state is State.FAILED)
        return worker.status.state

    async def scenario():
        await load(worker := machine.add("model"))
        assert [await crash_after(seconds) for seconds in (1, 61, 1)] == [State.READY, State.READY, State.FAILED]
        assert (worker.restarts, str(worker.status.error)) == (2, "the worker was killed")
        assert (await load(worker)).state is State.READY

    machine.run(scenario)
