"""Chooses each step's batch: one decode token for every active sequence, and a chunk of prefill."""

import collections
import threading
import time

from greenroom.core.errors import Exhausted
from greenroom.engine.request import Batch, Request
from greenroom.engine.runner import Runner

MAX_SEQUENCES = 256  # bounds the memory of a step's logits


class Scheduler:
    """Any thread may call `add`. Only the device thread may call the other methods."""

    def __init__(self, runner: Runner, max_waiting: int, chunk_tokens: int) -> None:
        self._runner, self._max_waiting, self._chunk_tokens = runner, max_waiting, chunk_tokens
        self._waiting: collections.deque[Request] = collections.deque()
        self._lock, self._is_idle = threading.Lock(), True
        self.running: list[Request] = []

    def add(self, request: Request) -> bool:
        """Queues a request. Returns whether the engine was idle and has to be started."""
        with self._lock:
            if len(self._waiting) >= self._max_waiting:
                self._waiting = collections.deque(other for other in self._waiting if not other.result.done())
            if len(self._waiting) >= self._max_waiting:
                raise Exhausted(f"{len(self._waiting)} requests are waiting for this model; try again later")
            self._waiting.append(request)
            was_idle, self._is_idle = self._is_idle, False
            return was_idle

    def idle_if_empty(self) -> bool:
        """Marks the engine as idle if there is no work, and returns whether it did."""
        with self._lock:
            self._is_idle = not (self._waiting or self.running)
            return self._is_idle

    def fail_all(self, error: Exception) -> None:
        with self._lock:
            for request in (*self._waiting, *self.running):
                request.fail(error)
            self._waiting.clear()
        self._release_finished()

    def schedule(self) -> Batch:
        self._release_finished()
        self._admit()
        batch, budget = [], self._chunk_tokens
        for request in self.running:
            if not (remaining := len(request.prompt) - request.computed):
                batch.append((request, len(request.active)))
            elif count := min(remaining, budget):
                batch.append((request, count))
                budget -= count
        return batch

    def _release_finished(self) -> None:
        for request in [request for request in self.running if request.result.done()]:
            self.running.remove(request)
            self._runner.release(request)

    def _admit(self) -> None:
        """Admits first come, first served, so that small requests cannot starve a large one."""
        with self._lock:
            while self._waiting:
                request = self._waiting[0]
                sequences = sum(len(other.active) for other in (*self.running, request))
                if not request.result.done():
                    try:
                        if (self.running and sequences > MAX_SEQUENCES) or not self._runner.admit(request):
                            return
                        request.queue_seconds = time.monotonic() - request.arrival_time
                        self.running.append(request)
                    except Exception as error:
                        request.fail(error)
                self._waiting.popleft()
