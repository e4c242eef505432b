"""Engines for tests. Needs only torch, as `make gpu-check` does."""

from types import SimpleNamespace

from greenroom.engine.device import DeviceThread
from greenroom.engine.engine import Engine

NO_TEXT = SimpleNamespace(control_ids={}, end_ids=set(), decode=lambda *_: "")


class Scripted:
    """A model whose logits depend only on the step. It has room for `room` requests."""

    def __init__(self, logits_at, room=99):
        self.logits_at, self.room, self.batches, self.held = logits_at, room, [], set()

    def admit(self, request):
        if len(self.held) < self.room:
            self.held.add(request)
        return request in self.held

    def forward(self, batch):
        self.batches.append(batch)
        due = [request for request, count in batch if request.needs_logits(count)]
        return {r: self.logits_at(len(r.active[0].token_ids)).expand(len(r.active), -1) for r in due}

    def release(self, request):
        self.held.remove(request)


class Recording:
    """A runner that notes the logits behind every token of every reply."""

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
    """Each request's replies. All have arrived before the first step."""
    device = DeviceThread()
    engine = Engine(runner, device, len(requests), chunk_tokens)
    try:
        futures = device.run(lambda: [engine.submit(request) for request in requests]).result()
        return [future.result(120) for future in futures]
    finally:
        device.run(lambda: None).result()  # after the turn that frees the last of them
        device.run(lambda: None).result()
        device.close()
