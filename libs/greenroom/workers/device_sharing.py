"""How work yields a device. Two processes that compute on one device at once are both many times slower.

There are three mechanisms, one for each time scale:

- Minutes: a background lease (`Budget.lease`) is aborted when other work has to wait for the device. Scoring and
  profiling then start again later. A job must keep its memory, so its agent pauses it with a `YieldSignal` instead.
- Seconds: a `YieldSignal` is a file that asks other processes to stop computing. Chat sets one, because taking a lease
  would add a database write to every reply. It aborts background requests, and makes jobs wait between steps.
- One forward pass: every worker holds the `DeviceLock` while it computes.
"""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from filelock import FileLock

from greenroom.core.names import fingerprint

POLL_SECONDS = 0.002
QUIET_SECONDS = 2.0  # background work resumes after this long without chat

AcquireDevice = Callable[[], contextlib.AbstractContextManager[object]]  # such as `DeviceLock.held`


class YieldSignal:
    """A flag that all processes on a machine can see. It clears itself `seconds` after it was last set."""

    def __init__(self, path: Path, seconds: float = math.inf) -> None:
        self.path, self._seconds = path, seconds

    @classmethod
    def for_chat(cls, home: Path) -> Self:
        return cls(_device_file(home, ".chat"), QUIET_SECONDS)

    def set(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()

    def clear(self) -> None:
        self.path.unlink(missing_ok=True)

    def is_set(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return abs(time.time() - self.path.stat().st_mtime) < self._seconds
        return False


class DeviceLock:
    """A fair lock across processes: one that releases it cannot take it again ahead of one that waits."""

    def __init__(self, home: Path) -> None:
        self._device = FileLock(_device_file(home, ".lock"), poll_interval=POLL_SECONDS)
        self._next_in_line = FileLock(_device_file(home, ".next"), poll_interval=POLL_SECONDS)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._next_in_line:
            lock = self._device.acquire()
        with lock:
            yield


def _device_file(home: Path, suffix: str) -> Path:
    """A path that is the same for all workers on this process's device."""
    (home / "run").mkdir(parents=True, exist_ok=True)
    return home / "run" / f"device-{fingerprint(os.getenv('CUDA_VISIBLE_DEVICES', ''))[:8]}{suffix}"
