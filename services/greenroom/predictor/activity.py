"""Counts a predictor's active requests, and preempts background requests when chat arrives on the device."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path

from greenroom.core.aio.tasks import interrupted_by, run_periodically
from greenroom.core.errors import Aborted, Unavailable, WrongState
from greenroom.v1.predictor_pb2 import Load
from greenroom.workers.device_sharing import QUIET_SECONDS, YieldSignal

WATCH_SECONDS = 0.05


class Activity:
    def __init__(self, home: Path) -> None:
        self._chat = YieldSignal.for_chat(home)
        self._requests, self._idle_since, self._is_drained = 0, time.monotonic(), False

    @contextlib.asynccontextmanager
    async def request(self, background: bool) -> AsyncIterator[None]:
        if self._is_drained:
            raise Unavailable("the predictor is being unloaded")
        self._requests += 1
        try:
            async with (
                interrupted_by(self._wait_for_chat)
                if background
                else run_periodically(self._signal_chat, QUIET_SECONDS / 4)
            ):
                yield
        finally:
            self._requests, self._idle_since = self._requests - 1, time.monotonic()

    def load(self) -> Load:
        return Load(requests=self._requests, idle_seconds=0 if self._requests else time.monotonic() - self._idle_since)

    def drain(self) -> None:
        if self._requests:
            raise WrongState(f"the predictor has {self._requests} requests")
        self._is_drained = True

    async def _signal_chat(self) -> None:
        with contextlib.suppress(OSError):  # a full disk must not stop chat
            self._chat.set()

    async def _wait_for_chat(self) -> Exception:
        while not self._chat.is_set():
            await asyncio.sleep(WATCH_SECONDS)
        return Aborted("the device is needed for chat")
