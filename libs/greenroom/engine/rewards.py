"""Scores that select the best of N replies: the model's own likelihood, or a reward model's output."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from greenroom.core.errors import WrongState
from greenroom.core.statistics import likelihood_reward
from greenroom.engine.request import Sequence
from greenroom.engine.weights import compute_dtype


def likelihood(reply: Sequence) -> float:
    return likelihood_reward(reply.text, bool(reply.stopped), reply.logprob / max(1, len(reply.token_ids)))


class RewardClassifier:
    def __init__(self, folder: Path, device: torch.device) -> None:
        import transformers

        from greenroom.engine.hf_runner import load_pretrained

        self._model = load_pretrained(
            transformers.AutoModelForSequenceClassification, folder, compute_dtype(device), device
        )

    def score(self, token_ids: list[int], label: int) -> float:
        """Returns the single output, or the log-odds of `label`. Texts are not batched, so no padding affects it."""
        logits = self._model(input_ids=torch.tensor([token_ids], device=self._model.device)).logits[0].float()
        if not logits.isfinite().all():
            raise WrongState("the reward model computes NaN or infinity")
        return float(log_odds(logits, label, self._model.config))


def log_odds(logits: Tensor, label: int, config: Any) -> Tensor:
    """Maps logits [..., labels] to one label's log-odds [...]. With one output or multi-label, that is its logit."""
    if logits.shape[-1] == 1 or config.problem_type not in (None, "single_label_classification"):
        return logits[..., label]
    return logits[..., label] - torch.cat([logits[..., :label], logits[..., label + 1 :]], -1).logsumexp(-1)
