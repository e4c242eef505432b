"""How the predictors of one device share it. They are separate processes, so they meet in files."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from filelock import FileLock

from greenroom.core.chores import interrupted_by, regularly
from greenroom.core.errors import Aborted, Unavailable, WrongState
from greenroom.core.names import fingerprint
from greenroom.v1.predictor_pb2 import Load

POLL_SECONDS = 0.002
QUIET_SECONDS = 2.0  # without chat, after which background requests are served again
WATCH_SECONDS = 0.05


class Turns:
    def __init__(self, home: Path) -> None:
        stem = home / "run" / f"device-{fingerprint(os.getenv('CUDA_VISIBLE_DEVICES', ''))[:8]}"
        stem.parent.mkdir(parents=True, exist_ok=True)
        self._device, self._next = (
            FileLock(stem.with_suffix(s), poll_interval=POLL_SECONDS) for s in (".lock", ".next")
        )
        self._chat = stem.with_suffix(".chat")
        self._requests, self._idle_since, self._is_drained = 0, time.monotonic(), False

    @contextlib.contextmanager
    def device(self) -> Iterator[None]:
        """Two processes that spin on the same cores are both many times slower, so one computes at a time."""
        with self._next:  # held while waiting, so the one that has the device cannot take it again first
            held = self._device.acquire()
        with held:
            yield

    @contextlib.asynccontextmanager
    async def request(self, background: bool) -> AsyncIterator[None]:
        if self._is_drained:
            raise Unavailable("the predictor is being unloaded")
        self._requests += 1
        try:
            async with interrupted_by(self._any_chat) if background else regularly(self._mark_chat, QUIET_SECONDS / 4):
                yield
        finally:
            self._requests, self._idle_since = self._requests - 1, time.monotonic()

    def load(self) -> Load:
        return Load(requests=self._requests, idle_seconds=0 if self._requests else time.monotonic() - self._idle_since)

    def drain(self) -> None:
        if self._requests:
            raise WrongState(f"the predictor has {self._requests} requests")
        self._is_drained = True

    async def _mark_chat(self) -> None:
        self._chat.touch()

    async def _any_chat(self) -> Exception:
        while not (self._chat.exists() and abs(time.time() - self._chat.stat().st_mtime) < QUIET_SECONDS):
            await asyncio.sleep(WATCH_SECONDS)
        return Aborted("the device is needed for chat")
