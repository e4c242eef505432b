"""From a pack to one figure for each of its sequences."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from greenroom.engine.hf_quantized import scale_logits
from greenroom.trainer.specs import LOGITS_AT_ONCE
from greenroom.trainer.training.packing import Pack

PACKED = "packed"  # the name of our attention


class Reading(NamedTuple):
    values: Tensor  # of each sequence: the sum of its targets' log-probabilities, or its reward
    hits: Tensor  # how many targets were the likeliest token


class Reader(nn.Module):
    """A model with our attention reads a pack at once. Any other reads one sequence at a time, in its own way."""

    def __init__(self, model: Any, is_reward: bool, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self._is_reward, self._dtype = model, is_reward, dtype
        self._config = model.config.get_text_config()

    def forward(self, pack: Pack) -> Reading:
        with torch.autocast(
            pack.tokens.device.type, torch.bfloat16, self._dtype == torch.bfloat16, cache_enabled=False
        ):
            is_packed = self._config._attn_implementation == PACKED
            if self._is_reward:
                rewards = self.model.score(self._hidden(pack)[pack.ends]) if is_packed else torch.cat(self._alone(pack))
                return Reading(rewards[:, 0].float(), rewards.new_zeros(()))
            if is_packed:
                chances, hits = self._in_chunks(self._hidden(pack)[pack.sources], pack.targets)
            else:
                logits = [own[0, places] for own, places in zip(self._alone(pack), pack.target_places, strict=True)]
                chances, hits = _chances(torch.cat(logits), pack.targets)
        return Reading(torch.stack([own.sum() for own in chances.split(pack.lengths)]), hits.sum())

    def _hidden(self, pack: Pack) -> Tensor:
        inputs = {"input_ids": pack.tokens[None], "position_ids": pack.positions[None], "use_cache": False}
        hidden: Tensor = self.model.get_decoder()(**inputs, pack=pack).last_hidden_state
        return hidden[0]

    def _alone(self, pack: Pack) -> list[Tensor]:
        inputs = (torch.from_numpy(ids[None].copy()).to(pack.tokens) for ids in pack.sequences)
        return [self.model(input_ids=ids).logits for ids in inputs]

    def _in_chunks(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Only the last chunk's logits are kept for the backward pass. The others are computed again."""
        rows = max(1, LOGITS_AT_ONCE // self._config.vocab_size)
        *earlier, last = zip(hidden.split(rows), targets.split(rows), strict=True)
        parts = [*(checkpoint(self._head, *chunk, use_reentrant=False) for chunk in earlier), self._head(*last)]
        return torch.cat([chances for chances, _ in parts]), torch.cat([hits for _, hits in parts])

    def _head(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model.get_output_embeddings()(hidden).float()
        return _chances(scale_logits(logits, self._config), targets)


def _chances(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each target's log-probability, and whether none is higher."""
    every = logits.float().log_softmax(-1)
    chances = every.gather(1, targets[:, None])[:, 0]
    return chances, chances.detach() >= every.detach().amax(-1)
