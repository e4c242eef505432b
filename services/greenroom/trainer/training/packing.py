"""Sequence packing: concatenates sequences without padding, under an attention that keeps them apart.

A prefix that several sequences share, such as a pair's prompt or a system message, is stored and computed once.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout, scaled_dot_product_attention

from greenroom.core.sequences import common_prefix_length
from greenroom.engine.attention import causal_mask, softcap_weights
from greenroom.trainer.data.examples import Array, Examples


class PackedBatch:
    def __init__(self, examples: Examples, indices: Sequence[int], device: torch.device) -> None:
        def concat(parts: Sequence[Array]) -> Tensor:
            return torch.from_numpy(np.concatenate(parts)).to(device, torch.long)

        pairs = [sequence for index in indices for sequence in examples.sequences(index)]
        self.sequences = [ids for ids, _ in pairs]
        self.source_positions = [np.flatnonzero(is_target[1:]) for _, is_target in pairs]  # these predict the targets
        self.lengths = [len(at) for at in self.source_positions]

        paths, shared = _assign_rows([ids.tolist() for ids in self.sequences])
        self.tokens = concat([self.sequences[at][count:] for at, count in shared.items()])
        self.positions = concat([np.arange(count, len(paths[at])) for at, count in shared.items()])
        # For each sequence in packed order: the rows that it adds, and how many and which rows it attends to.
        self.query_lengths = [len(paths[at]) - count for at, count in shared.items()]
        self.kv_lengths, self.kv_rows = [len(paths[at]) for at in shared], concat([paths[at] for at in shared])

        self.sources = concat([path[at] for path, at in zip(paths, self.source_positions, strict=True)])
        self.targets = concat([ids[at + 1] for ids, at in zip(self.sequences, self.source_positions, strict=True)])
        self.ends = concat([path[-1:] for path in paths])
        self.mask = functools.cache(functools.partial(causal_mask, device))


def _assign_rows(sequences: list[list[int]]) -> tuple[list[Array], dict[int, int]]:
    """Returns each sequence's rows in the packed batch, and, in packed order, the length of its shared prefix."""
    paths, shared, rows, previous = [np.arange(0)] * len(sequences), {}, 0, None
    for at in sorted(range(len(sequences)), key=sequences.__getitem__):  # sorted, so neighbours share the most
        shared[at] = 0 if previous is None else common_prefix_length(sequences[previous], sequences[at][:-1])
        added = len(sequences[at]) - shared[at]
        paths[at] = np.concatenate([paths[previous or 0][: shared[at]], np.arange(rows, rows + added)])
        rows, previous = rows + added, at
    return paths, shared


def attend(module: Any, q: Tensor, k: Tensor, v: Tensor, _: None, *, pack: PackedBatch, **options: Any) -> Any:
    """An attention function for `transformers`: [1, heads, tokens, head_dim] to [1, tokens, heads, head_dim]."""
    scale, cap, window = (options.get(name) for name in ("scaling", "softcap", "sliding_window"))
    dtype = torch.float32 if v.is_cpu else v.dtype  # on a CPU, bf16's backward pass is three times slower
    gathered = (part.to(dtype).index_select(2, pack.kv_rows) for part in (k, v))
    copies = 1 if v.is_cpu and not cap else q.shape[1] // k.shape[1]  # CUDA's masked kernel has no GQA
    keys, values = (part.repeat_interleave(copies, 1).split(pack.kv_lengths, 2) for part in gathered)

    def attend_one(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        sizes, dropout_p = (query.shape[2], key.shape[2], window), options.get("dropout", 0.0)
        if cap:
            return dropout(softcap_weights(query, key, pack.mask(*sizes), scale, cap), dropout_p).to(dtype) @ value
        is_causal = sizes[0] == sizes[1] <= (window or sizes[1])
        mask = None if is_causal else pack.mask(*sizes)
        return scaled_dot_product_attention(
            query, key, value, mask, dropout_p, is_causal, scale=scale, enable_gqa=v.is_cpu
        )

    with torch.autocast(v.device.type, enabled=False):
        out = [part.transpose(1, 2) for part in map(attend_one, q.to(dtype).split(pack.query_lengths, 2), keys, values)]
    return torch.cat(out, 1).to(v.dtype), None
