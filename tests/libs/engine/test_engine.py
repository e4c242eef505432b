import threading

import pytest
import torch

from greenroom.core.errors import Exhausted, WrongState
from greenroom.engine.device import DeviceThread
from greenroom.engine.engine import Engine
from greenroom.engine.request import Request, SamplingParams
from tests.support.engines import NO_TEXT, Scripted, run_together


def ask(tokens, replies=1, prompt=(7,), **params):
    return Request(list(prompt), SamplingParams(tokens, replies, **params), NO_TEXT)


def tokens_of(replies):
    return [reply.token_ids for reply in replies]


def test_a_replys_random_stream_is_its_own_whatever_shares_the_batch():
    model = Scripted(lambda _: torch.zeros(50))
    [alone] = run_together(model, ask(12, 4, seed=1))
    crowd = ask(3, 5, seed=1), ask(12, 4, seed=1), ask(20, 2, prompt=range(40))
    crowd[1].end_ids = {alone[0].token_ids[2]}
    among = run_together(model, *crowd, chunk_tokens=8)[1]

    assert len(set(map(tuple, tokens_of(alone)))) == 4  # a seed does not make them the same
    assert len(among[0].token_ids) <= 3 < max(map(len, tokens_of(among)))
    assert tokens_of(among) == [
        whole[: len(cut)] for whole, cut in zip(tokens_of(alone), tokens_of(among), strict=True)
    ]
    assert tokens_of(run_together(model, ask(12, 2, seed=1))[0]) == tokens_of(alone)[:2]
    assert tokens_of(run_together(model, ask(12, 4, seed=2))[0]) != tokens_of(alone)
    assert tokens_of(run_together(model, ask(12))[0]) != tokens_of(run_together(model, ask(12))[0])


def test_a_reply_that_has_stopped_leaves_the_batch():
    model, request = Scripted(lambda _: torch.zeros(4)), ask(30, 8, seed=0)
    request.end_ids = {0}
    lengths = [len(reply.token_ids) for reply in run_together(model, request)[0]]
    assert len(set(lengths)) > 2
    assert [count for [(_, count)] in model.batches[1:]] == [
        sum(n > step for n in lengths) for step in range(1, max(lengths))
    ]


def test_one_requests_failure_spares_its_neighbours():
    model = Scripted(lambda step: torch.full((8,), torch.nan if step == 3 else 0.0))
    doomed, spared = ask(5), ask(3, prompt=range(6))
    with pytest.raises(WrongState, match="NaN"):
        run_together(model, spared, doomed, chunk_tokens=4)
    assert len(spared.result.result()[0].token_ids) == 3 and not model.held


def test_a_full_queue_refuses_and_cancelling_frees_a_place_and_the_work_at_once():
    started, go_on, device = threading.Event(), threading.Event(), DeviceThread()
    model = Scripted(lambda _: (started.set(), go_on.wait(), torch.zeros(8))[-1], room=1)
    engine, running, waiting, last = Engine(model, device, 1, 256), ask(1000), ask(1000), ask(2)
    try:
        engine.submit(running)
        started.wait()
        engine.submit(waiting)
        with pytest.raises(Exhausted):
            engine.submit(ask(1))
        waiting.result.cancel()
        engine.submit(last)
        running.result.cancel()
    finally:
        go_on.set()
    last.result.result(30)
    device.close()
    assert [request for [(request, _)] in model.batches] == [running, last, last]


def test_other_work_gets_the_device_while_a_long_request_runs():
    device, endless = DeviceThread(), ask(10**9)
    Engine(Scripted(lambda _: torch.zeros(8)), device, 1, 256).submit(endless)
    assert device.run(lambda: endless.result.done()).result(30) is False
    endless.result.cancel()
    device.close()
