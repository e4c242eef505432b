"""One budget of devices and memory for each machine of the mesh, handed out as leases."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Sequence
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

POLL_SECONDS, LONGEST_POLL_SECONDS = 0.1, 1.0
YIELD_SECONDS = 0.25
FOREIGN_GRACE_SECONDS = 3600  # for the leases of a machine that may be gone, or have another time


@dataclass(frozen=True)
class Lease:
    token: int
    device: Device


class Budget:
    def __init__(self, settings: Settings, devices: list[Device]) -> None:
        self._database = Database(settings, Path(__file__).parent)
        self._devices, self._machine, self._lease_seconds = devices, settings.own_machine, settings.takeover_seconds
        self._waiting = 0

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
        """Waits for room, and reports why. Exclusive work uses all of a device's cores, one at a time.

        A holder that goes silent loses its lease. If it wakes, its block is ended with Unavailable. Background work
        waits behind all other, and its block is ended with Aborted when other work has to wait for it. Work that waits
        for memory counts only if stopping `frees_memory`. The deployment that a lease `uses` is not unloaded.
        Of a device on another `machine`, only the cores can be had.
        """
        machine = machine or self._machine
        devices = self._devices if machine == self._machine else [Device(device or "", "", 0)]
        candidates = [d for d in devices if device in (None, d.name) and d.memory_bytes >= memory_bytes]
        if not candidates:
            raise Exhausted(f"{purpose} needs {byte_size(memory_bytes)} on {device or 'a device'}, and none has that")
        row = {"purpose": purpose, "memory_bytes": memory_bytes, "exclusive": exclusive}
        row |= {"background": background, "uses": uses, "machine": machine}
        tokens: list[int] = []  # filled inside the transaction, so a cancellation cannot lose it

        def join(connection: sa.Connection) -> None:
            insert = leases.insert().values(**row, expire_time=self._expiry()).returning(leases.c.token)
            tokens.append(connection.execute(insert).scalar_one())

        try:
            await self._database.write(join)
            token = tokens[-1]
            answer = await self._wait(lambda c: self._grant(c, token, machine, candidates, frees_memory), report)
            yields = answer if background else None
            async with interrupted_by(lambda: self._keep(token, machine, purpose, yields, frees_memory)):
                yield Lease(token, answer)
        finally:
            with contextlib.suppress(Unavailable):  # it expires
                await self._database.write(lambda c: c.execute(leases.delete().where(leases.c.token.in_(tokens))))

    async def leases(self, machine: str | None = None) -> Sequence[sa.Row[Any]]:
        """Of one machine, or of all."""
        live = sa.select(leases).where(leases.c.expire_time >= time.time()).order_by(leases.c.token)
        live = live if machine is None else live.filter_by(machine=machine)
        return await self._database.read(lambda connection: connection.execute(live).all())

    async def shortages(self) -> list[str]:
        """The devices on which more free memory would let waiting work start."""
        rows = await self.leases(self._machine)
        needs = [row.memory_bytes for row in rows if not row.device and not row.background]
        unmet = [need for need in needs if all(_free(device, rows) < need for device in self._devices)]
        return [device.name for device in self._devices if any(need <= device.memory_bytes for need in unmet)]

    async def clear(self) -> None:
        """For a mesh that starts alone in its home, where every lease is a dead process's."""
        await self._database.write(lambda connection: connection.execute(leases.delete()))

    def close(self) -> None:
        self._database.close()

    async def _wait(self, grant: Callable[[sa.Connection], Device | str], report: Report) -> Device:
        """The more that wait, the less often each asks."""
        self._waiting += 1
        try:
            while isinstance(answer := await self._database.write(grant), str):
                report(f"waiting for {answer}", 0, 0)
                await asyncio.sleep(min(self._waiting * POLL_SECONDS, LONGEST_POLL_SECONDS, self._lease_seconds / 4))
            return answer
        finally:
            self._waiting -= 1

    def _expiry(self) -> float:
        return time.time() + self._lease_seconds

    def _renew(self, connection: sa.Connection, token: int, **values: object) -> bool:
        update = leases.update().where(leases.c.token == token).values(expire_time=self._expiry(), **values)
        return connection.execute(update).rowcount == 1

    def _grant(
        self, connection: sa.Connection, token: int, machine: str, candidates: list[Device], frees_memory: bool
    ) -> Device | str:
        """The device with the most room, or what stands in the way."""
        if not self._renew(connection, token):
            raise Unavailable("a place in the queue for a device expired")
        if self._database.has_been_steady(self._lease_seconds):
            grace = sa.case((leases.c.machine == machine, 0), else_=FOREIGN_GRACE_SECONDS)
            connection.execute(leases.delete().where(leases.c.expire_time + grace < time.time()))
        rows = connection.execute(sa.select(leases).filter_by(machine=machine)).all()
        own = next(row for row in rows if row.token == token)

        for device in sorted(candidates, key=lambda device: -_free(device, rows)):
            busy = [row.purpose for row in rows if row.device == device.name and row.exclusive]
            busy += [row.purpose for row in _held_up(device, rows, frees_memory) if own.background]
            if own.memory_bytes and _free(device, rows) < own.memory_bytes:
                reason = f"{byte_size(own.memory_bytes)} of memory on {device.name}, until a model there is idle"
            elif own.exclusive and busy:
                reason = f"{device.name}, which is busy with {busy[0]}"
            else:
                self._renew(connection, token, device=device.name, waiting_for=None, waiting_on=None)
                return device
        self._renew(connection, token, waiting_for=reason, waiting_on=device.name)
        return reason

    async def _keep(
        self, token: int, machine: str, purpose: str, yields: Device | None, frees_memory: bool
    ) -> Exception:
        """Renews a lease until it is lost, or until other work needs the device that it `yields`."""
        renewed = time.monotonic()
        while True:
            await asyncio.sleep(YIELD_SECONDS if yields else self._lease_seconds / 4)
            with contextlib.suppress(sa.exc.OperationalError, Unavailable):  # a locked database or a full disk may pass
                if yields and (others := _held_up(yields, await self.leases(machine), frees_memory)):
                    return Aborted(f"{yields.name} is needed for {others[0].purpose}")
                if not yields or time.monotonic() > renewed + self._lease_seconds / 4:
                    renewed = time.monotonic()
                    if not await self._database.write(lambda connection: self._renew(connection, token)):
                        return Unavailable(f"the lease for {purpose} expired and was given to other work")


def _free(device: Device, rows: Sequence[sa.Row[Any]]) -> int:
    return device.memory_bytes - sum(int(row.memory_bytes) for row in rows if row.device == device.name)


def _held_up(device: Device, rows: Sequence[sa.Row[Any]], frees_memory: bool) -> list[sa.Row[Any]]:
    """The waiting work that background work on a device has to make way for."""
    waiting = [row for row in rows if row.waiting_on == device.name and not row.background]
    return [row for row in waiting if frees_memory or row.memory_bytes <= max(0, _free(device, rows))]
