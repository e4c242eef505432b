"""Sequences end to end, with no padding, and an attention under which they cannot see each other.

Whatever sequences start with alike is there once: a pair's prompt, or the system text of every example.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout, scaled_dot_product_attention

from greenroom.core.sequences import common_start
from greenroom.engine.attention import causal_mask, softcap_weights
from greenroom.trainer.data.examples import Array, Examples


class Pack:
    def __init__(self, examples: Examples, indices: Sequence[int], device: torch.device) -> None:
        def joined(parts: Sequence[Array]) -> Tensor:
            return torch.from_numpy(np.concatenate(parts)).to(device, torch.long)

        pairs = [sequence for index in indices for sequence in examples.sequences(index)]
        self.sequences = [ids for ids, _ in pairs]
        self.target_places = [np.flatnonzero(is_target[1:]) for _, is_target in pairs]  # of the tokens before them
        self.lengths = [len(places) for places in self.target_places]

        paths, known = _paths([ids.tolist() for ids in self.sequences])
        self.tokens = joined([self.sequences[at][count:] for at, count in known.items()])
        self.positions = joined([np.arange(count, len(paths[at])) for at, count in known.items()])
        # In the order of the rows: how many each sequence adds, and how many, and which, it sees.
        self.added = [len(paths[at]) - count for at, count in known.items()]
        self.seen, self.seen_rows = [len(paths[at]) for at in known], joined([paths[at] for at in known])

        self.sources = joined([path[places] for path, places in zip(paths, self.target_places, strict=True)])
        self.targets = joined([ids[places + 1] for ids, places in zip(self.sequences, self.target_places, strict=True)])
        self.ends = joined([path[-1:] for path in paths])
        self.mask = functools.cache(functools.partial(causal_mask, device))


def _paths(sequences: list[list[int]]) -> tuple[list[Array], dict[int, int]]:
    """The rows of each sequence's tokens; and, in the order that they are laid, how many of them were there before."""
    paths, known, rows, previous = [np.arange(0)] * len(sequences), {}, 0, None
    for at in sorted(range(len(sequences)), key=sequences.__getitem__):  # so each follows the one most like it
        known[at] = 0 if previous is None else common_start(sequences[previous], sequences[at][:-1])
        added = len(sequences[at]) - known[at]
        paths[at] = np.concatenate([paths[previous or 0][: known[at]], np.arange(rows, rows + added)])
        rows, previous = rows + added, at
    return paths, known


def attend(module: Any, q: Tensor, k: Tensor, v: Tensor, _: None, *, pack: Pack, **options: Any) -> tuple[Tensor, None]:
    """An attention function of `transformers`. It takes [1, heads, tokens, head_dim]."""
    scale, cap, window = (options.get(name) for name in ("scaling", "softcap", "sliding_window"))
    dtype = torch.float32 if v.is_cpu else v.dtype  # a CPU's bf16 attention is three times slower backwards
    seen = (part.to(dtype).index_select(2, pack.seen_rows) for part in (k, v))
    copies = 1 if v.is_cpu and not cap else q.shape[1] // k.shape[1]  # on CUDA, grouped heads rule out a masked kernel
    keys, values = (part.repeat_interleave(copies, 1).split(pack.seen, 2) for part in seen)

    def one(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        sizes, dropped = (query.shape[2], key.shape[2], window), options.get("dropout", 0.0)
        if cap:
            return dropout(softcap_weights(query, key, pack.mask(*sizes), scale, cap), dropped).to(dtype) @ value
        is_plain = sizes[0] == sizes[1] <= (window or sizes[1])
        visible = None if is_plain else pack.mask(*sizes)
        return scaled_dot_product_attention(
            query, key, value, visible, dropped, is_plain, scale=scale, enable_gqa=v.is_cpu
        )

    with torch.autocast(v.device.type, enabled=False):
        results = [result.transpose(1, 2) for result in map(one, q.to(dtype).split(pack.added, 2), keys, values)]
    return torch.cat(results, 1).to(v.dtype), None
