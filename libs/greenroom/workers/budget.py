"""The budget of devices and memory that all services on a machine share. It is handed out as leases."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from greenroom.core.aio.tasks import interrupted_by
from greenroom.core.db.database import Database
from greenroom.core.errors import Aborted, Exhausted, Unavailable
from greenroom.core.formatting import byte_size
from greenroom.core.progress import Report
from greenroom.core.settings import Settings
from greenroom.workers.devices import Device
from greenroom.workers.tables import leases

POLL_SECONDS, MAX_POLL_SECONDS = 0.1, 1.0
PREEMPTION_CHECK_SECONDS = 0.25
OTHER_MACHINE_GRACE_SECONDS = 3600  # before another machine's expired lease is deleted: its clock may differ

LeaseRows = Sequence[sa.Row[Any]]


@dataclass(frozen=True)
class Lease:
    token: int
    device: Device


class Budget:
    def __init__(self, settings: Settings, devices: list[Device]) -> None:
        self._database = Database(settings, Path(__file__).parent)
        self._devices, self._machine, self._lease_seconds = devices, settings.machine_name, settings.takeover_seconds
        self._num_waiting = 0

    @contextlib.asynccontextmanager
    async def lease(
        self,
        purpose: str,
        report: Report,
        *,
        memory_bytes: int = 0,
        exclusive: bool = False,
        device: str | None = None,
        machine: str = "",
        background: bool = False,
        frees_memory: bool = True,
        uses: str | None = None,
    ) -> AsyncIterator[Lease]:
        """Waits for a device, reporting what it waits for, and holds it for the block.

        A lease that is not renewed in time expires, and its block ends with Unavailable.

        exclusive: takes all of the device's cores. A device has one exclusive lease at a time.
        machine: where the device is, if not here. Only the cores of such a device can be leased, not its memory.
        background: queues behind all other work, and ends the block with Aborted when other work has to wait.
        frees_memory: whether that abort frees memory. If not, work that waits for memory does not cause one.
        uses: the name of a deployment that must not be evicted meanwhile.
        """
        machine = machine or self._machine
        devices = self._devices if machine == self._machine else [Device(device or "", "", 0)]
        candidates = [d for d in devices if device in (None, d.name) and d.memory_bytes >= memory_bytes]
        if not candidates:
            raise Exhausted(f"{purpose} needs {byte_size(memory_bytes)} on {device or 'a device'}, and none has that")
        row = {"purpose": purpose, "memory_bytes": memory_bytes, "exclusive": exclusive}
        row |= {"background": background, "uses": uses, "machine": machine}
        tokens: list[int] = []  # filled inside the transaction, so that a cancellation cannot lose the token

        def enqueue(connection: sa.Connection) -> None:
            insert = leases.insert().values(**row, expire_time=self._expiry()).returning(leases.c.token)
            tokens.append(connection.execute(insert).scalar_one())

        try:
            await self._database.write(enqueue)
            token = tokens[-1]
            lease = Lease(token, await self._wait(token, machine, candidates, frees_memory, report))
            async with interrupted_by(lambda: self._keep_alive(lease, machine, purpose, background, frees_memory)):
                yield lease
        finally:
            with contextlib.suppress(Unavailable):  # the lease then expires by itself
                await self._database.write(lambda c: c.execute(leases.delete().where(leases.c.token.in_(tokens))))

    async def leases(self, machine: str | None = None) -> LeaseRows:
        """The leases that are held or waited for, oldest first, on one machine or on all."""
        live = sa.select(leases).where(leases.c.expire_time >= time.time()).order_by(leases.c.token)
        live = live if machine is None else live.filter_by(machine=machine)
        return await self._database.read(lambda connection: connection.execute(live).all())

    async def shortages(self) -> list[str]:
        """The devices on which more free memory would let waiting work start."""
        rows = await self.leases(self._machine)
        needs = [row.memory_bytes for row in rows if not row.device and not row.background]
        unmet = [need for need in needs if all(_free_bytes(device, rows) < need for device in self._devices)]
        return [device.name for device in self._devices if any(need <= device.memory_bytes for need in unmet)]

    async def clear(self) -> None:
        """Deletes all leases. For a mesh that starts alone in its home, where they all belong to dead processes."""
        await self._database.write(lambda connection: connection.execute(leases.delete()))

    def close(self) -> None:
        self._database.close()

    async def _wait(
        self, token: int, machine: str, candidates: list[Device], frees_memory: bool, report: Report
    ) -> Device:
        """Polls until the lease is granted. The more leases wait, the less often each polls."""
        self._num_waiting += 1
        try:
            while True:
                outcome = await self._database.write(lambda c: self._grant(c, token, machine, candidates, frees_memory))
                if isinstance(outcome, Device):
                    return outcome
                report(f"waiting for {outcome}", 0, 0)
                await asyncio.sleep(min(self._num_waiting * POLL_SECONDS, MAX_POLL_SECONDS, self._lease_seconds / 4))
        finally:
            self._num_waiting -= 1

    def _grant(
        self, connection: sa.Connection, token: int, machine: str, candidates: list[Device], frees_memory: bool
    ) -> Device | str:
        """Grants the available device with the most free memory. If there is none, returns what the lease waits for."""
        if not self._renew(connection, token):
            raise Unavailable("a place in the queue for a device expired")
        if self._database.has_been_steady(self._lease_seconds):  # otherwise holders may have been unable to renew
            grace = sa.case((leases.c.machine == machine, 0), else_=OTHER_MACHINE_GRACE_SECONDS)
            connection.execute(leases.delete().where(leases.c.expire_time + grace < time.time()))
        rows = connection.execute(sa.select(leases).filter_by(machine=machine)).all()
        request = next(row for row in rows if row.token == token)

        for device in sorted(candidates, key=lambda device: -_free_bytes(device, rows)):
            if not (waiting_for := _waiting_for(request, device, rows, frees_memory)):
                self._renew(connection, token, device=device.name, waiting_for=None, waiting_on=None)
                return device
        self._renew(connection, token, waiting_for=waiting_for, waiting_on=device.name)
        return waiting_for

    async def _keep_alive(
        self, lease: Lease, machine: str, purpose: str, background: bool, frees_memory: bool
    ) -> Exception:
        """Renews a lease until it is lost or preempted, and returns the error that says which."""
        renew_seconds, renew_time = self._lease_seconds / 4, time.monotonic()
        while True:
            await asyncio.sleep(PREEMPTION_CHECK_SECONDS if background else renew_seconds)
            with contextlib.suppress(sa.exc.OperationalError, Unavailable):  # a locked database or a full disk may pass
                if background and (waiting := _preempting(lease.device, await self.leases(machine), frees_memory)):
                    return Aborted(f"{lease.device.title} is needed for {waiting[0].purpose}")
                if not background or time.monotonic() > renew_time + renew_seconds:
                    renew_time = time.monotonic()
                    if not await self._database.write(lambda connection: self._renew(connection, lease.token)):
                        return Unavailable(f"the lease for {purpose} expired and was given to other work")

    def _renew(self, connection: sa.Connection, token: int, **values: object) -> bool:
        update = leases.update().where(leases.c.token == token).values(expire_time=self._expiry(), **values)
        return connection.execute(update).rowcount == 1

    def _expiry(self) -> float:
        return time.time() + self._lease_seconds


def _waiting_for(request: sa.Row[Any], device: Device, rows: LeaseRows, frees_memory: bool) -> str:
    """What keeps a request from a device and who holds it, in words for a user. Empty if nothing does."""
    held = [row for row in rows if row.device == device.name]
    if request.memory_bytes and _free_bytes(device, rows) < request.memory_bytes:
        largest = max(held, key=lambda row: row.memory_bytes)
        needed = f"{byte_size(request.memory_bytes)} of memory on {device.title}, until a model there is idle"
        return f"{needed} ({largest.purpose} holds {byte_size(largest.memory_bytes)})"
    if request.exclusive and (busy := [row for row in held if row.exclusive]):
        return f"{device.title}, which is busy with {busy[0].purpose}"
    if request.exclusive and request.background and (ahead := _preempting(device, rows, frees_memory)):
        return f"{device.title}, where {ahead[0].purpose} goes first"
    return ""


def _free_bytes(device: Device, rows: LeaseRows) -> int:
    return device.memory_bytes - sum(int(row.memory_bytes) for row in rows if row.device == device.name)


def _preempting(device: Device, rows: LeaseRows, frees_memory: bool) -> LeaseRows:
    """The waiting leases to which background work on a device has to yield."""
    waiting = [row for row in rows if row.waiting_on == device.name and not row.background]
    return [row for row in waiting if frees_memory or row.memory_bytes <= max(0, _free_bytes(device, rows))]
