"""Decides what each step computes: a token for every reply that is under way, and a chunk of the next prompts."""

import collections
import threading
import time

from greenroom.core.errors import Exhausted
from greenroom.engine.request import Batch, Request
from greenroom.engine.runner import Runner

MAX_REPLIES = 256  # bounds the memory of a step's logits


class Scheduler:
    """`add` is for any thread, and the rest for the device's."""

    def __init__(self, runner: Runner, max_waiting: int, chunk_tokens: int) -> None:
        self._runner, self._max_waiting, self._chunk_tokens = runner, max_waiting, chunk_tokens
        self._waiting: collections.deque[Request] = collections.deque()
        self._lock, self._is_resting = threading.Lock(), True
        self.running: list[Request] = []

    def add(self, request: Request) -> bool:
        """Whether the engine has to be woken."""
        with self._lock:
            if len(self._waiting) >= self._max_waiting:
                self._waiting = collections.deque(other for other in self._waiting if not other.result.done())
            if len(self._waiting) >= self._max_waiting:
                raise Exhausted(f"{len(self._waiting)} requests are waiting for this model; try again later")
            self._waiting.append(request)
            was_resting, self._is_resting = self._is_resting, False
            return was_resting

    def rest(self) -> bool:
        """Whether there is no work. The next `add` then wakes the engine."""
        with self._lock:
            self._is_resting = not (self._waiting or self.running)
            return self._is_resting

    def fail_all(self, error: Exception) -> None:
        with self._lock:
            for request in (*self._waiting, *self.running):
                request.fail(error)
            self._waiting.clear()
        self._retire()

    def next_batch(self) -> Batch:
        self._retire()
        self._admit()
        batch, room = [], self._chunk_tokens
        for request in self.running:
            if not (left := len(request.prompt) - request.computed):
                batch.append((request, len(request.active)))
            elif count := min(left, room):
                batch.append((request, count))
                room -= count
        return batch

    def _retire(self) -> None:
        for request in [request for request in self.running if request.result.done()]:
            self.running.remove(request)
            self._runner.release(request)

    def _admit(self) -> None:
        """In order of arrival, so that small requests cannot keep a large one out."""
        with self._lock:
            while self._waiting:
                request = self._waiting[0]
                replies = sum(len(other.active) for other in (*self.running, request))
                if not request.result.done():
                    try:
                        if (self.running and replies > MAX_REPLIES) or not self._runner.admit(request):
                            return
                        request.waited = time.monotonic() - request.submitted
                        self.running.append(request)
                    except Exception as error:
                        request.fail(error)
                self._waiting.popleft()
