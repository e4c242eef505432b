"""The loop that serves requests."""

import time
from concurrent.futures import Future

from greenroom.engine.device import DeviceThread
from greenroom.engine.request import Request, Sequence
from greenroom.engine.runner import Runner
from greenroom.engine.sampling import sample
from greenroom.engine.scheduler import Scheduler

TURN_SECONDS = 0.1  # after which a reward model or another engine may have the device
# Prompt tokens in one step. Fewer keep the replies that are under way flowing; more use the device better.
CHUNK_TOKENS = {"cpu": 256, "cuda": 2048}


class Engine:
    def __init__(self, runner: Runner, device: DeviceThread, max_waiting: int, chunk_tokens: int) -> None:
        self._runner, self._device, self._scheduler = runner, device, Scheduler(runner, max_waiting, chunk_tokens)

    def submit(self, request: Request) -> Future[list[Sequence]]:
        if self._scheduler.add(request):
            self._ask_for_turn()
        return request.result

    def _ask_for_turn(self) -> None:
        asked = time.monotonic()
        self._device.run(lambda: self._take_turn(asked)).add_done_callback(self._after_turn)

    def _take_turn(self, asked: float) -> None:
        start = time.monotonic()
        for request in self._scheduler.running:
            request.waited += start - asked
        while _step(self._runner, self._scheduler) and time.monotonic() < start + TURN_SECONDS:
            pass

    def _after_turn(self, turn: Future[None]) -> None:
        if turn.cancelled():  # the device has been closed
            return
        if isinstance(error := turn.exception(), Exception):  # the turn could not be had
            self._scheduler.fail_all(error)
        if not self._scheduler.rest():
            self._ask_for_turn()


def generate_batch(runner: Runner, requests: list[Request], chunk_tokens: int) -> list[list[Sequence]]:
    """On this thread, so that the same requests always make the same batches."""
    scheduler = Scheduler(runner, len(requests), chunk_tokens)
    for request in requests:
        scheduler.add(request)
    while _step(runner, scheduler):
        pass
    return [request.result.result(0) for request in requests]


def _step(runner: Runner, scheduler: Scheduler) -> bool:
    """Whether there was anything to do."""
    if not (batch := scheduler.next_batch()):
        return False
    try:
        logits = runner.forward(batch)
    except Exception as error:
        for request, _ in batch:
            request.fail(error)
        return True
    for request, count in batch:
        request.computed = min(len(request.prompt), request.computed + count)
        try:
            if request in logits:
                tokens = sample(logits[request], request.active, request.params, request.prompt, request.end_ids)
                request.advance(tokens)
        except Exception as error:
            request.fail(error)
    return True
