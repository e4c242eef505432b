"""The engine loop, with continuous batching: schedule a batch, run the model, sample, and repeat."""

import time
from concurrent.futures import Future

from greenroom.engine.device import DeviceThread
from greenroom.engine.request import Request, Sequence
from greenroom.engine.runner import Runner
from greenroom.engine.sampling import sample
from greenroom.engine.scheduler import Scheduler

TIME_SLICE_SECONDS = 0.1  # then a reward model or another engine may use the device
# Prefill tokens per step. Fewer keep decoding smooth; more use the device better.
CHUNK_TOKENS = {"cpu": 256, "cuda": 2048}


class Engine:
    def __init__(self, runner: Runner, device: DeviceThread, max_waiting: int, chunk_tokens: int) -> None:
        self._runner, self._device, self._scheduler = runner, device, Scheduler(runner, max_waiting, chunk_tokens)

    def submit(self, request: Request) -> Future[list[Sequence]]:
        if self._scheduler.add(request):
            self._request_slice()
        return request.result

    def _request_slice(self) -> None:
        requested = time.monotonic()
        self._device.run(lambda: self._run_slice(requested)).add_done_callback(self._after_slice)

    def _run_slice(self, requested: float) -> None:
        start = time.monotonic()
        for request in self._scheduler.running:
            request.queue_seconds += start - requested
        while step(self._runner, self._scheduler) and time.monotonic() < start + TIME_SLICE_SECONDS:
            pass

    def _after_slice(self, future: Future[None]) -> None:
        if future.cancelled():  # the device has been closed
            return
        if isinstance(error := future.exception(), Exception):  # the device lock could not be taken
            self._scheduler.fail_all(error)
        if not self._scheduler.idle_if_empty():
            self._request_slice()


def generate_batch(runner: Runner, requests: list[Request], chunk_tokens: int) -> list[list[Sequence]]:
    """Runs requests to completion on the calling thread, so the same requests always form the same batches."""
    scheduler = Scheduler(runner, len(requests), chunk_tokens)
    for request in requests:
        scheduler.add(request)
    while step(runner, scheduler):
        pass
    return [request.result.result(0) for request in requests]


def step(runner: Runner, scheduler: Scheduler) -> bool:
    """Runs one forward pass, and samples a token for each sequence past its prefill. Returns False when idle."""
    if not (batch := scheduler.schedule()):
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
                request.append_tokens(sample(logits[request], request))
        except Exception as error:
            request.fail(error)
    return True
