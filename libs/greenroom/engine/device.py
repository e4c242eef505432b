"""The single thread on which a process loads and runs its models."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch

T = TypeVar("T")


class DeviceThread:
    """Runs work in order of arrival, holding the device `lock` for each item.

    Load models here too. OpenMP keeps a thread pool for every thread that has computed. With more threads than
    cores they sleep between operations instead of spinning, which makes a step four times slower.
    """

    def __init__(self, lock: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext) -> None:
        self._lock, self._executor = lock, ThreadPoolExecutor(1, "device")

    def run(self, work: Callable[[], T]) -> Future[T]:
        def locked() -> T:
            with self._lock(), torch.inference_mode():
                return work()

        return self._executor.submit(locked)

    def run_unlocked(self, work: Callable[[], T]) -> Future[T]:
        """Runs without the device lock. Use it for loading, which would block other processes for too long."""
        return self._executor.submit(work)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
