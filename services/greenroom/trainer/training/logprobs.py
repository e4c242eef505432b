"""Computes one score for each sequence of a packed batch: its summed target logprobs, or its reward."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from greenroom.engine.hf_quantized import scale_logits
from greenroom.trainer.specs import LOGITS_AT_ONCE
from greenroom.trainer.training.packing import PackedBatch

PACKED = "packed"  # the name under which `packing.attend` is registered with `transformers`


class Scores(NamedTuple):
    values: Tensor  # [sequences]: the sum of the target logprobs, or the reward
    correct: Tensor  # how many targets were the top-1 token


class SequenceScorer(nn.Module):
    """Runs a batch in one pass if the model uses packed attention, and otherwise one sequence at a time."""

    def __init__(self, model: Any, is_reward: bool, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self._is_reward, self._dtype = model, is_reward, dtype
        self._config = model.config.get_text_config()

    def forward(self, pack: PackedBatch) -> Scores:
        is_packed, is_bf16 = self._config._attn_implementation == PACKED, self._dtype == torch.bfloat16
        with torch.autocast(pack.tokens.device.type, torch.bfloat16, is_bf16, cache_enabled=False):
            if self._is_reward:
                out = self.model.score(self._hidden(pack)[pack.ends]) if is_packed else torch.cat(self._unpacked(pack))
                return Scores(out[:, 0].float(), out.new_zeros(()))
            if is_packed:
                logprobs, correct = self._chunked_logprobs(self._hidden(pack)[pack.sources], pack.targets)
            else:
                logits = [part[0, at] for part, at in zip(self._unpacked(pack), pack.source_positions, strict=True)]
                logprobs, correct = _target_logprobs(torch.cat(logits), pack.targets)
        return Scores(torch.stack([part.sum() for part in logprobs.split(pack.lengths)]), correct.sum())

    def _hidden(self, pack: PackedBatch) -> Tensor:
        inputs = {"input_ids": pack.tokens[None], "position_ids": pack.positions[None], "use_cache": False}
        hidden: Tensor = self.model.get_decoder()(**inputs, pack=pack).last_hidden_state
        return hidden[0]

    def _unpacked(self, pack: PackedBatch) -> list[Tensor]:
        inputs = (torch.from_numpy(ids[None].copy()).to(pack.tokens) for ids in pack.sequences)
        return [self.model(input_ids=ids).logits for ids in inputs]

    def _chunked_logprobs(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Bounds the memory of logits: the backward pass recomputes those of all chunks but the last."""
        rows = max(1, LOGITS_AT_ONCE // self._config.vocab_size)
        *earlier, last = zip(hidden.split(rows), targets.split(rows), strict=True)
        parts = [*(checkpoint(self._head, *chunk, use_reentrant=False) for chunk in earlier), self._head(*last)]
        return torch.cat([logprobs for logprobs, _ in parts]), torch.cat([correct for _, correct in parts])

    def _head(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model.get_output_embeddings()(hidden).float()
        return _target_logprobs(scale_logits(logits, self._config), targets)


def _target_logprobs(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Takes logits [targets, vocab]. Returns each target's logprob, and whether it is the top-1 token."""
    vocabulary = logits.float().log_softmax(-1)
    logprobs = vocabulary.gather(1, targets[:, None])[:, 0]
    return logprobs, logprobs.detach() >= vocabulary.detach().amax(-1)
