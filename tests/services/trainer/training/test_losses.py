"""The expected values were computed separately from the papers' formulas."""

import pytest
import torch

from greenroom.trainer.training import losses
from greenroom.trainer.training.lr_schedule import learning_rate
from greenroom.v1.job_pb2 import TrainSpec

PAIRS = losses.Pairs(
    *(torch.tensor([pair]) for pair in ([-10.0, -18.0], [-12.0, -15.0], [5.0, 6.0], [-9.0, -14.0], 2.0))
)


@pytest.mark.parametrize(
    ("method", "spec", "expected"),
    [
        ("dpo", {"beta": 0.1}, 0.474077),
        ("ipo", {"beta": 0.1}, 16.81),
        ("simpo", {"beta": 2, "gamma": 0.5}, 0.201413),
        ("simpo", {"beta": 10, "gamma": 5}, 0.006715),
        ("reward", {}, 0.000335),
        ("mnpo", {"reference_share": 1 / 3, "eta": 0.5}, 64 / 9),
        ("htmnpo", {"eta": 0.5}, 4),
        ("htmnpo", {"eta": 0.5, "per_token": True}, (1 - 8 / 15 - 1) ** 2),
    ],
)
def test_worked_values(method, spec, expected):
    assert float(losses.named(method)(PAIRS, TrainSpec(**spec)).values) == pytest.approx(expected, abs=2e-6)


def test_worked_values_against_opponents():
    policy, earlier, weights = torch.tensor([8.0]), torch.tensor([[6.0, 2.0]]), torch.tensor([0.75, 0.25])
    assert float(losses.mnpo(policy, torch.tensor([3.0]), earlier, weights, 1 / 3, 0.5)) == pytest.approx(64 / 9)
    assert float(losses.htmnpo(policy, earlier, weights, torch.tensor([2.0]), 0.5)) == pytest.approx(4)


def test_the_learning_rate_rises_and_falls():
    assert learning_rate(199, TrainSpec(learning_rate=3e-3, max_steps=200, schedule="linear")) == pytest.approx(1.5e-5)
    cosine = TrainSpec(learning_rate=1, max_steps=7, warmup_steps=3, schedule="cosine")
    expected = [0.25, 0.5, 0.75, 1, 0.853553, 0.5, 0.146447]
    assert [learning_rate(step, cosine) for step in range(7)] == pytest.approx(expected, abs=1e-6)
