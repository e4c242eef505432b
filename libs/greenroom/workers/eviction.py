"""Unloading resident workers that are idle, least recently used first."""

import math
from collections.abc import Mapping

from greenroom.workers.budget import Budget
from greenroom.workers.resident import ResidentWorker, State, W

CHECK_SECONDS = 1  # how often a service calls `evict_one`


async def evict_one(
    workers: Mapping[str, ResidentWorker[W]],
    budget: Budget,
    min_idle_seconds: float,
    max_idle_seconds: float = math.inf,
) -> None:
    """Unloads the worker that has been idle longest, of those that may go.

    A worker may go after `min_idle_seconds` if other work waits for its device's memory, and otherwise after
    `max_idle_seconds`. It keeps its memory from other work while a lease `uses` its key in `workers`.
    """
    ready = [(name, worker, worker.status) for name, worker in workers.items() if worker.status.state is State.READY]
    short_devices = await budget.shortages() if ready else []
    in_use = {lease.uses for lease in await budget.leases()} if short_devices else set()
    candidates = []
    for name, worker, status in ready:
        limit = min_idle_seconds if status.device in short_devices and name not in in_use else max_idle_seconds
        idle_seconds = await worker.workload.idle_seconds(status.address) if limit < math.inf else None
        if idle_seconds is not None and idle_seconds >= limit:
            candidates.append((idle_seconds, worker, status.address))
    if candidates:
        _, worker, address = max(candidates, key=lambda candidate: candidate[0])
        if await worker.workload.drain(address):
            await worker.unload()
