"""The loop that serves requests, on a thread of its own."""

import contextlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from typing import Any

import torch

from greenroom.core.errors import Exhausted
from greenroom.engine.request import Request, Sequence
from greenroom.engine.runner import Runner
from greenroom.engine.sampling import sample
from greenroom.engine.scheduler import Scheduler


class Engine:
    def __init__(self, runner: Runner, turn: contextlib.AbstractContextManager[Any] | None = None) -> None:
        """`turn` is held while a request computes, so that engines which share a device take turns."""
        self._runner, self._turn, self._scheduler = runner, turn or contextlib.nullcontext(), Scheduler()
        self._thread = threading.Thread(target=self._serve, name="engine", daemon=True)
        self._thread.start()

    def submit(self, request: Request) -> Future[list[Sequence]]:
        self._scheduler.add(request)
        return request.result

    def close(self) -> None:
        self._scheduler.close()
        self._thread.join()

    def _serve(self) -> None:
        while request := self._scheduler.next():
            with contextlib.suppress(InvalidStateError):  # cancelled meanwhile
                try:
                    request.result.set_result(self._generate(request))
                except torch.OutOfMemoryError:
                    request.result.set_exception(Exhausted("the device is out of memory; lower best_of or the window"))
                except Exception as error:
                    request.result.set_exception(error)

    def _generate(self, request: Request) -> list[Sequence]:
        with self._turn, torch.inference_mode():
            request.started = time.monotonic()
            logits = self._runner.run(request)
            while request.active and not request.result.cancelled():
                step(request, logits)
        return request.replies


def step(request: Request, logits: Iterator[torch.Tensor]) -> None:
    active = request.active
    for sequence, (token, log_probability) in zip(active, sample(next(logits), active, request.params), strict=True):
        request.append(sequence, token, log_probability)
