"""The one thread of a process that computes."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch

T = TypeVar("T")


class DeviceThread:
    """Work runs in order of arrival, each piece while it holds `turn`.

    Loading belongs here too. OpenMP keeps a team for every thread that has computed, and once there are more
    threads than cores they sleep between operations instead of spinning, which makes a step four times slower.
    """

    def __init__(self, turn: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext) -> None:
        self._turn, self._executor = turn, ThreadPoolExecutor(1, "device")

    def run(self, work: Callable[[], T]) -> Future[T]:
        def in_turn() -> T:
            with self._turn(), torch.inference_mode():
                return work()

        return self._executor.submit(in_turn)

    def run_at_once(self, work: Callable[[], T]) -> Future[T]:
        """Without the turn: for loading, which would keep others from the device for too long."""
        return self._executor.submit(work)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
