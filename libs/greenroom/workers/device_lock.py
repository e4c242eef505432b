"""Taking turns on a device. Two processes that spin on the same cores are both many times slower."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock

from greenroom.core.names import fingerprint

POLL_SECONDS = 0.002
QUIET_SECONDS = 2.0  # without chat, after which background work goes on

Turn = Callable[[], contextlib.AbstractContextManager[object]]
"""Held around each use of the device."""


def device_file(home: Path, suffix: str) -> Path:
    """A file that all workers on this process's device share."""
    (home / "run").mkdir(parents=True, exist_ok=True)
    return home / "run" / f"device-{fingerprint(os.getenv('CUDA_VISIBLE_DEVICES', ''))[:8]}{suffix}"


class ChatMark:
    """Set by every predictor on the device while it answers chat."""

    def __init__(self, home: Path) -> None:
        self._file = device_file(home, ".chat")

    def set(self) -> None:
        self._file.touch()

    def is_fresh(self) -> bool:
        return self._file.exists() and abs(time.time() - self._file.stat().st_mtime) < QUIET_SECONDS


class DeviceTurn:
    def __init__(self, home: Path) -> None:
        self._device, self._next = (
            FileLock(device_file(home, s), poll_interval=POLL_SECONDS) for s in (".lock", ".next")
        )

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._next:  # held while waiting, so the one that has the device cannot take it again first
            lock = self._device.acquire()
        with lock:
            yield
