import collections
import math
import threading
from types import SimpleNamespace

import pytest
import torch
from transformers import MinPLogitsWarper, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from greenroom.core.errors import Exhausted, WrongState
from greenroom.engine import rewards, scheduler
from greenroom.engine.engine import Engine
from greenroom.engine.request import Request, Sampling, Sequence
from greenroom.engine.sampling import distribution, penalize

PIECES = ["</s>", "<|eot|>", "Hi", " Yo", "u:", " there", "\n", "."]
TOKENIZER = SimpleNamespace(
    control_ids={"</s>": 0, "<|eot|>": 1},
    end_ids={0},
    decode=lambda ids, keep: "".join(PIECES[i] for i in ids if keep or i > 1),
)


class Scripted:
    """A model whose logits depend only on the step."""

    def __init__(self, logits_at):
        self.logits_at, self.steps = logits_at, 0

    def run(self, request):
        for step in range(request.params.max_output_tokens):
            self.steps += 1
            yield self.logits_at(step).expand(len(request.active), -1)


def generate(logits_at, params):
    engine = Engine(Scripted(logits_at))
    try:
        return engine.submit(Request([7], params, TOKENIZER)).result()
    finally:
        engine.close()


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [(1.0, 0, 1.0, 0.0), (0.7, 40, 1.0, 0.0), (1.3, 20, 0.8, 0.0), (1.0, 0, 0.9, 0.1), (2.0, 999, 0.01, 1.0)],
)
def test_the_distribution_is_that_of_transformers(temperature, top_k, top_p, min_p):
    expected = logits = torch.randn(4, 100, generator=torch.Generator().manual_seed(0)) * 3
    warpers = TemperatureLogitsWarper(temperature), TopKLogitsWarper(top_k or 100), TopPLogitsWarper(top_p)
    for warper in (*warpers, MinPLogitsWarper(min_p)):
        expected = warper(None, expected)
    weights, tokens = distribution(logits, Sampling(1, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p))
    ours = torch.zeros_like(logits).scatter(-1, tokens, (weights / weights.sum(-1, keepdim=True)).float())
    torch.testing.assert_close(ours, expected.softmax(-1))


def test_tokens_are_drawn_with_their_probability():
    logits = torch.tensor([0, 0, 0.5, 0.3, 0.2, 0, 0, 0]).log()
    replies = generate(lambda _: logits, Sampling(50, best_of=60, seed=0))
    counts = collections.Counter(token for reply in replies for token in reply.token_ids)
    assert {token: count / 3000 for token, count in counts.items()} == pytest.approx({2: 0.5, 3: 0.3, 4: 0.2}, abs=0.03)


def test_penalties_count_the_replys_own_tokens():
    params = Sampling(1, presence_penalty=1, frequency_penalty=0.25)
    assert penalize(torch.zeros(2, 3), [[0, 0, 1], [2, 2, 2]], params).tolist() == [[-1.5, -1.25, 0], [0, 0, -1.75]]
    favourite = torch.tensor([-9, -9, 0, -9, -9, -9, -9, 1.0])  # token 7 is the prompt too
    assert generate(lambda _: favourite, Sampling(2, temperature=0, presence_penalty=2))[0].token_ids == [7, 2]


def test_a_seed_repeats_and_each_reply_has_its_own_stream():
    def tokens(**params):
        return [r.token_ids for r in generate(lambda _: torch.zeros(8), Sampling(12, ignore_eos=True, **params))]

    four = tokens(best_of=4, seed=1)
    assert len(set(map(tuple, four))) == 4
    assert tokens(best_of=2, seed=1) == four[:2] != tokens(best_of=2, seed=2)
    assert tokens(best_of=2) != tokens(best_of=2)


@pytest.mark.parametrize(
    ("script", "words", "text", "stopped"),
    [
        ([2, 5, 0, 2], (), "Hi there", True),
        ([2, 3, 4, 2], ("You:",), "Hi ", True),
        ([2, 3, 0, 2], ("You:",), "Hi Yo", True),
        ([2, 1, 2, 2], ("<|eot|>",), "Hi", True),
        ([2, 1, 6, 2], ("<|eot|>\n",), "Hi", True),
        ([2, 5, 2, 2], ("here", "th"), "Hi ", True),
        ([2, 1, 5, 7], ("\n",), "Hi there.", False),
    ],
)
def test_where_a_reply_ends(script, words, text, stopped):
    replies = generate(lambda step: torch.eye(8)[script[step]], Sampling(4, 3, temperature=0, stopping_words=words))
    assert [(reply.text, reply.stopped) for reply in replies] == [(text, stopped)] * 3


def test_a_vanishing_temperature_is_greedy():
    assert generate(lambda _: torch.arange(8.0), Sampling(1, temperature=5e-324))[0].token_ids == [7]


def test_nan_logits_are_an_error():
    with pytest.raises(WrongState, match="NaN"):
        generate(lambda _: torch.full((8,), torch.nan), Sampling(1))


def test_finished_beats_cut_off_beats_empty_and_then_likelihood_decides():
    def reward(text, stopped, probability):
        return rewards.likelihood(Sequence(0, None, [1, 2], 2 * math.log(probability), text, stopped))

    assert reward("a", True, 0.2) > reward("a", True, 0.01) > reward("a", False, 0.99) > reward(" ", True, 0.99)


def test_cancelled_requests_free_the_engine_and_a_full_queue_refuses(monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WAITING", 1)
    started, go_on = threading.Event(), threading.Event()
    model = Scripted(lambda _: (started.set(), go_on.wait(), torch.eye(8)[2])[-1])
    engine = Engine(model)
    running, waiting, refused = (Request([7], Sampling(1000, temperature=0), TOKENIZER) for _ in range(3))
    engine.submit(running)
    started.wait()
    engine.submit(waiting)
    with pytest.raises(Exhausted):
        engine.submit(refused)
    running.result.cancel()
    waiting.result.cancel()
    go_on.set()
    engine.close()
    assert model.steps == 1
