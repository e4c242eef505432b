"""Test doubles for the engine. They need only torch, as `make gpu-check` does."""

from types import SimpleNamespace

from greenroom.engine.device import DeviceThread
from greenroom.engine.engine import Engine

NO_TEXT = SimpleNamespace(control_ids={}, end_ids=set(), decode=lambda *_: "")


class ScriptedRunner:
    """A runner whose logits depend only on the step. It admits up to `capacity` requests."""

    def __init__(self, logits_at, capacity=99):
        self.logits_at, self.capacity, self.batches, self.admitted = logits_at, capacity, [], set()

    def admit(self, request):
        if len(self.admitted) < self.capacity:
            self.admitted.add(request)
        return request in self.admitted

    def forward(self, batch):
        self.batches.append(batch)
        due = [request for request, count in batch if request.needs_logits(count)]
        return {r: self.logits_at(len(r.active[0].token_ids)).expand(len(r.active), -1) for r in due}

    def release(self, request):
        self.admitted.remove(request)


class RecordingRunner:
    """Wraps a runner, and records the logits of every token of every sequence."""

    def __init__(self, runner):
        self.admit, self.release, self._runner = runner.admit, runner.release, runner
        self.logits, self.rows = [], []

    def forward(self, batch):
        self.rows.append(sum(count for _, count in batch))
        result = self._runner.forward(batch)
        for request, logits in result.items():
            for sequence, row in zip(request.active, logits.expand(len(request.active), -1), strict=True):
                self.logits.append((request.prompt + sequence.token_ids, row.float().cpu().clone()))
        return result


def run_together(runner, *requests, chunk_tokens=256):
    """Submits all requests before the first step, and returns each one's sequences."""
    device = DeviceThread()
    engine = Engine(runner, device, len(requests), chunk_tokens)
    try:
        futures = device.run(lambda: [engine.submit(request) for request in requests]).result()
        return [future.result(120) for future in futures]
    finally:
        device.run(lambda: None).result()  # wait for the time slice that releases the last request
        device.run(lambda: None).result()
        device.close()
