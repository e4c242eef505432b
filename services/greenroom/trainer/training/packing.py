"""Examples end to end, with no padding, and an attention under which they cannot see each other.

A pair lies as [shared start][rest of the chosen][rest of the rejected]. Both rests see the start, and not each other.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout, scaled_dot_product_attention

from greenroom.trainer.data.examples import Array, Examples


class Pack:
    def __init__(self, examples: Examples, indices: Sequence[int], device: torch.device) -> None:
        tokens, positions, sources, targets, ends = (list[Array]() for _ in range(5))
        self.sizes: list[int] = []  # of each example
        self.sequences: list[Array] = []
        self._forks: list[tuple[int, int]] = []  # where an example's shared start ends, and where its first rest does
        self._device, total = device, 0
        for index in indices:
            start, shared, sequences = total, int(examples.shared[index]), examples.sequences(index)
            for side, (ids, is_target) in enumerate(sequences):
                known = shared if side else 0
                rows = np.concatenate([start + np.arange(known), total + np.arange(len(ids) - known)])
                tokens.append(ids[known:])
                positions.append(np.arange(known, len(ids)))
                sources.append(rows[:-1][is_target[1:]])
                targets.append(ids[1:][is_target[1:]])
                ends.append(rows[-1:])
                self.sequences.append(ids)
                total += len(ids) - known
            self.sizes.append(total - start)
            self._forks.append((shared, len(sequences[0][0])))
        self.lengths = [len(own) for own in targets]  # how many tokens of each sequence the loss is on
        self.target_places = [own.tolist() for index in indices for own in _target_places(examples, index)]
        # `sources` are the rows that predict `targets`, and `ends` those of each sequence's last token.
        self.tokens, self.positions, self.sources, self.targets, self.ends = (
            torch.from_numpy(np.concatenate(parts)).to(device, torch.long)
            for parts in (tokens, positions, sources, targets, ends)
        )
        self.masks = functools.cache(self._masks)

    def _masks(self, window: int | None) -> list[Tensor | None]:
        """What each token of each example sees. None stands for all that is before it."""
        masks: list[Tensor | None] = []
        for positions, (shared, first) in zip(self.positions.split(self.sizes), self._forks, strict=True):
            if first == len(positions) and first <= (window or first):
                masks.append(None)
                continue
            visible = torch.ones(len(positions), len(positions), dtype=torch.bool, device=self._device).tril()
            visible[first:, shared:first] = False
            masks.append(visible & (positions[:, None] - positions < window) if window else visible)
        return masks


def _target_places(examples: Examples, index: int) -> list[Array]:
    return [np.flatnonzero(is_target[1:]) for _, is_target in examples.sequences(index)]


def attend(module: Any, q: Tensor, k: Tensor, v: Tensor, _: None, *, pack: Pack, **options: Any) -> tuple[Tensor, None]:
    """An attention function of `transformers`. It takes [1, heads, tokens, head_dim]."""
    scale, cap, dropped = options.get("scaling"), options.get("softcap"), options.get("dropout", 0.0)
    k, v = (part.repeat_interleave(q.shape[1] // part.shape[1], 1) for part in (k, v))
    parts = (part.to(v.dtype).split(pack.sizes, 2) for part in (q, k, v))
    results = []
    for queries, keys, values, visible in zip(*parts, pack.masks(options.get("sliding_window")), strict=True):
        if cap:  # Gemma-2's, which no fused attention has
            scores = (queries @ keys.mT * (scale or q.shape[-1] ** -0.5) / cap).tanh() * cap
            hidden = torch.ones_like(scores[0, 0], dtype=torch.bool).triu(1) if visible is None else ~visible
            result = dropout(scores.masked_fill(hidden, -torch.inf).float().softmax(-1), dropped).to(v.dtype) @ values
        else:
            result = scaled_dot_product_attention(queries, keys, values, visible, dropped, visible is None, scale=scale)
        results.append(result.transpose(1, 2))
    return torch.cat(results, 1), None
