"""Taking turns on a device. Two processes that spin on the same cores are both many times slower."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from greenroom.core.names import fingerprint

POLL_SECONDS = 0.002


def device_file(home: Path, suffix: str) -> Path:
    """A file that all workers on this process's device share."""
    (home / "run").mkdir(parents=True, exist_ok=True)
    return home / "run" / f"device-{fingerprint(os.getenv('CUDA_VISIBLE_DEVICES', ''))[:8]}{suffix}"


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
