"""How the worker processes on one device share its cores. Two that compute at once are both many times slower.

Work yields a device at three time scales:

- For minutes, to other work. A background lease (`Budget.lease`) is aborted when another lease has to wait. Scoring
  and profiling start again later. A job keeps its memory: its agent creates a `.paused` file, at which its steps wait.
- For seconds, to chat. Chat takes no lease, since a database write would slow every reply. A predictor touches a
  file instead (`ChatMark`), and while that is recent, background requests are aborted and jobs wait between steps.
- For one forward pass, to whoever is next. Every worker holds a file lock (`DeviceTurn`) while it computes.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock

from greenroom.core.names import fingerprint

POLL_SECONDS = 0.002
QUIET_SECONDS = 2.0  # background work resumes after this long without chat

Turn = Callable[[], contextlib.AbstractContextManager[object]]
"""Returns a context manager that is held around each use of the device."""


class ChatMark:
    """Tells the workers on a device that a predictor there is answering chat."""

    def __init__(self, home: Path) -> None:
        self._file = _device_file(home, ".chat")

    def set(self) -> None:
        self._file.touch()

    def is_fresh(self) -> bool:
        return self._file.exists() and abs(time.time() - self._file.stat().st_mtime) < QUIET_SECONDS


class DeviceTurn:
    """A lock on a device, across processes. Its holder cannot take it again ahead of a process that waits."""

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
