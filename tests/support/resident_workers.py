"""Stand-ins for worker processes and for time, for testing resident workers in process."""

import asyncio
import contextlib
import itertools

from greenroom.core.errors import Unavailable


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class FakeProcess:
    """Sends its address, and then runs until it is crashed."""

    def __init__(self, pid):
        self.pid, self._results = pid, asyncio.Queue()
        self._results.put_nowait(f"address-{pid}")

    def crash(self):
        self._results.put_nowait(Unavailable("the worker was killed"))

    async def result(self, report):
        if isinstance(result := await self._results.get(), Exception):
            raise result
        return result


class FakeLauncher:
    """Replaces `launcher.launch`. `running` has the live processes, by the name in their payload."""

    def __init__(self):
        self.running, self._pids = {}, itertools.count(1)

    @contextlib.asynccontextmanager
    async def __call__(self, service, payload, device, settings):
        self.running[payload["name"]] = process = FakeProcess(next(self._pids))
        try:
            yield process
        finally:
            del self.running[payload["name"]]


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)
