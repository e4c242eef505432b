"""Weight updates below bf16's precision must survive bf16 matmuls. The CPU computes in bf16 here, as a GPU would."""

import pytest
import torch

from greenroom.engine import linear, weights


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(weights, "compute_dtype", lambda device: torch.bfloat16)
    monkeypatch.setattr(linear, "native", lambda tensor: tensor)
    monkeypatch.setattr(linear, "quantizes_activations", lambda scheme, device: False)


# Each row of the base sums to 0, so the output for an input of ones is the update's alone: 64 * 2e-5.
BASE = torch.tensor([0.02, -0.02] * 32, dtype=torch.bfloat16).expand(8, 64)
ONES, EXPECTED = torch.ones(1, 64, dtype=torch.bfloat16), torch.full((1, 8), 64 * 2e-5, dtype=torch.bfloat16)


def stored(**tensors):
    return weights.Weights([f"{name}.weight" for name in tensors], lambda name: tensors[name[0]], torch.device("cpu"))


def test_a_fine_tune_that_is_stored_in_fp32_is_served_with_its_update():
    torch.testing.assert_close(stored(q=BASE.float() + 2e-5).linear("q")(ONES), EXPECTED)


def test_an_adapter_is_sampled_with_its_update():
    adapted = weights.LoraWeights(stored(q=BASE, k=BASE), {"k": (torch.ones(1, 64), torch.full((8, 1), 2e-5))})
    torch.testing.assert_close(adapted.linear("q", "k")(ONES), torch.cat([0 * EXPECTED, EXPECTED], 1))
