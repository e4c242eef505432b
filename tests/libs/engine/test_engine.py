import threading

import pytest
import torch

from greenroom.core.errors import Exhausted, WrongState
from greenroom.engine.device import DeviceThread
from greenroom.engine.engine import Engine
from greenroom.engine.request import Request, SamplingParams
from tests.support.engines import NO_TEXT, ScriptedRunner, run_together


def request_of(tokens, replies=1, prompt=(7,), **params):
    return Request(list(prompt), SamplingParams(tokens, replies, **params), NO_TEXT)


def tokens_of(replies):
    return [reply.token_ids for reply in replies]


def test_a_sequences_samples_do_not_depend_on_the_rest_of_the_batch():
    model = ScriptedRunner(lambda _: torch.zeros(50))
    [alone] = run_together(model, request_of(12, 4, seed=1))
    others = request_of(3, 5, seed=1), request_of(12, 4, seed=1), request_of(20, 2, prompt=range(40))
    others[1].end_ids = {alone[0].token_ids[2]}
    batched = run_together(model, *others, chunk_tokens=8)[1]

    assert len(set(map(tuple, tokens_of(alone)))) == 4  # a seed does not make them the same
    assert len(batched[0].token_ids) <= 3 < max(map(len, tokens_of(batched)))
    assert tokens_of(batched) == [
        whole[: len(cut)] for whole, cut in zip(tokens_of(alone), tokens_of(batched), strict=True)
    ]
    assert tokens_of(run_together(model, request_of(12, 2, seed=1))[0]) == tokens_of(alone)[:2]
    assert tokens_of(run_together(model, request_of(12, 4, seed=2))[0]) != tokens_of(alone)
    assert tokens_of(run_together(model, request_of(12))[0]) != tokens_of(run_together(model, request_of(12))[0])


def test_a_reply_that_has_stopped_leaves_the_batch():
    model, request = ScriptedRunner(lambda _: torch.zeros(4)), request_of(30, 8, seed=0)
    request.end_ids = {0}
    lengths = [len(reply.token_ids) for reply in run_together(model, request)[0]]
    assert len(set(lengths)) > 2
    assert [count for [(_, count)] in model.batches[1:]] == [
        sum(n > step for n in lengths) for step in range(1, max(lengths))
    ]


def test_one_requests_failure_does_not_fail_the_batch():
    model = ScriptedRunner(lambda step: torch.full((8,), torch.nan if step == 3 else 0.0))
    failing, healthy = request_of(5), request_of(3, prompt=range(6))
    with pytest.raises(WrongState, match="NaN"):
        run_together(model, healthy, failing, chunk_tokens=4)
    assert len(healthy.result.result()[0].token_ids) == 3 and not model.admitted


def test_a_full_queue_refuses_and_cancelling_frees_a_place_and_the_work_at_once():
    started, resume, device = threading.Event(), threading.Event(), DeviceThread()
    model = ScriptedRunner(lambda _: (started.set(), resume.wait(), torch.zeros(8))[-1], capacity=1)
    engine, running, waiting, last = Engine(model, device, 1, 256), request_of(1000), request_of(1000), request_of(2)
    try:
        engine.submit(running)
        started.wait()
        engine.submit(waiting)
        with pytest.raises(Exhausted):
            engine.submit(request_of(1))
        waiting.result.cancel()
        engine.submit(last)
        running.result.cancel()
    finally:
        resume.set()
    last.result.result(30)
    device.close()
    assert [request for [(request, _)] in model.batches] == [running, last, last]


def test_other_work_gets_the_device_while_a_long_request_runs():
    device, endless = DeviceThread(), request_of(10**9)
    Engine(ScriptedRunner(lambda _: torch.zeros(8)), device, 1, 256).submit(endless)
    assert device.run(lambda: endless.result.done()).result(30) is False
    endless.result.cancel()
    device.close()
