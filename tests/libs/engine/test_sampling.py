import collections
import math
from types import SimpleNamespace

import pytest
import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from greenroom.engine import rewards
from greenroom.engine.request import Request, SamplingParams, Sequence
from greenroom.engine.sampling import apply_count_penalties, apply_repetition_penalty, distribution
from tests.support.engines import NO_TEXT, ScriptedRunner, run_together


def generate(logits_at, params):
    return run_together(ScriptedRunner(logits_at), Request([7], params, NO_TEXT))[0]


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [(1.0, 0, 1.0, 0.0), (0.7, 40, 1.0, 0.0), (1.3, 20, 0.8, 0.0), (1.0, 0, 0.9, 0.1), (2.0, 999, 0.01, 1.0)],
)
def test_the_distribution_is_that_of_transformers(temperature, top_k, top_p, min_p):
    expected = logits = torch.randn(4, 100, generator=torch.Generator().manual_seed(0)) * 3
    warpers = TemperatureLogitsWarper(temperature), TopKLogitsWarper(top_k or 100), TopPLogitsWarper(top_p)
    for warper in (*warpers, MinPLogitsWarper(min_p)):
        expected = warper(None, expected)
    weights, tokens = distribution(
        logits, SamplingParams(1, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p)
    )
    ours = torch.zeros_like(logits).scatter(-1, tokens, (weights / weights.sum(-1, keepdim=True)).float())
    torch.testing.assert_close(ours, expected.softmax(-1))


def test_tokens_are_drawn_with_their_probability():
    logits = torch.tensor([0, 0, 0.5, 0.3, 0.2, 0, 0, 0]).log()
    replies = generate(lambda _: logits, SamplingParams(50, best_of=60, seed=0))
    counts = collections.Counter(token for reply in replies for token in reply.token_ids)
    assert {token: count / 3000 for token, count in counts.items()} == pytest.approx({2: 0.5, 3: 0.3, 4: 0.2}, abs=0.03)


def test_penalties_count_the_replys_own_tokens():
    params = SamplingParams(1, presence_penalty=1, frequency_penalty=0.25)
    assert apply_count_penalties(torch.zeros(2, 3), [[0, 0, 1], [2, 2, 2]], params).tolist() == [
        [-1.5, -1.25, 0],
        [0, 0, -1.75],
    ]
    favourite = torch.tensor([-9, -9, 0, -9, -9, -9, -9, 1.0])  # token 7 is the prompt too
    assert generate(lambda _: favourite, SamplingParams(2, temperature=0, presence_penalty=2))[0].token_ids == [7, 2]


@pytest.mark.parametrize("penalty", [0.5, 1.2])
def test_the_repetition_penalty_is_that_of_transformers(penalty):
    logits = torch.randn(2, 20, generator=torch.Generator().manual_seed(0))
    expected = RepetitionPenaltyLogitsProcessor(penalty)(
        torch.tensor([[1, 2, 2, 3, 3], [1, 2, 2, 9, 1]]), logits.clone()
    )
    torch.testing.assert_close(apply_repetition_penalty(logits, [1, 2, 2], [[3, 3], [9, 1]], penalty), expected)


def test_no_end_token_comes_before_min_tokens():
    eager, tokenizer = torch.tensor([0, 0, 9, 0, 0, 1.0, 0, 0]), SimpleNamespace(**vars(NO_TEXT) | {"end_ids": {2}})
    [[reply]] = run_together(
        ScriptedRunner(lambda _: eager), Request([7], SamplingParams(9, temperature=0, min_tokens=3), tokenizer)
    )
    assert reply.token_ids == [5, 5, 5, 2]


def test_a_vanishing_temperature_is_greedy():
    assert generate(lambda _: torch.arange(8.0), SamplingParams(1, temperature=5e-324))[0].token_ids == [7]


def test_finished_beats_cut_off_beats_empty_and_then_likelihood_decides():
    def reward(text, stopped, probability):
        return rewards.likelihood(Sequence(0, None, [1, 2], 2 * math.log(probability), text, stopped))

    assert reward("a", True, 0.2) > reward("a", True, 0.01) > reward("a", False, 0.99) > reward(" ", True, 0.99)
