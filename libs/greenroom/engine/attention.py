"""Attention within each of several whole sequences that lie end to end, with no cache."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def attend_each(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    lengths: list[int],
    window: int | None,
    scale: float | None = None,
    cap: float | None = None,
) -> Tensor:
    """Takes and gives [heads, tokens, head_dim]."""
    k, v = (part.repeat_interleave(len(q) // len(k), 0) for part in (k, v))
    results = []
    for queries, keys, values in zip(*(part.split(lengths, 1) for part in (q, k, v)), strict=True):
        visible = causal_mask(q.device, queries.shape[1], keys.shape[1], window)
        if cap:
            scores = capped(queries @ keys.mT * (scale or q.shape[-1] ** -0.5), cap)
            results.append(scores.masked_fill(~visible, -torch.inf).float().softmax(-1).to(v.dtype) @ values)
        else:
            results.append(
                scaled_dot_product_attention(queries[None], keys[None], values[None], visible, scale=scale)[0]
            )
    return torch.cat(results, 1)


def causal_mask(device: torch.device, queries: int, keys: int, window: int | None) -> Tensor:
    """What each of a sequence's last tokens sees."""
    visible = torch.ones(queries, keys, dtype=torch.bool, device=device).tril(keys - queries)
    return visible.triu(keys - queries + 1 - window) if window else visible


def capped(scores: Tensor, cap: float | None) -> Tensor:
    """Gemma-2's soft limit, on attention scores and on logits."""
    return (scores / cap).tanh() * cap if cap else scores


def positions_of(lengths: list[int], device: torch.device) -> Tensor:
    return torch.cat([torch.arange(length, device=device) for length in lengths])
