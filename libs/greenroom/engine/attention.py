"""Causal attention over concatenated sequences of different lengths, without a KV cache."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def varlen_attention(
    q: Tensor, k: Tensor, v: Tensor, lengths: list[int], window: int | None, scale: float | None, cap: float | None
) -> Tensor:
    """`q` and the result are [heads, tokens, head_dim]; `k` and `v` are [kv_heads, tokens, head_dim]."""
    k, v = (part.repeat_interleave(len(q) // len(k), 0) for part in (k, v))
    out = []
    for queries, keys, values in zip(*(part.split(lengths, 1) for part in (q, k, v)), strict=True):
        mask = causal_mask(q.device, queries.shape[1], keys.shape[1], window)
        if cap:
            out.append(softcap_weights(queries, keys, mask, scale, cap).to(v.dtype) @ values)
        else:
            out.append(scaled_dot_product_attention(queries[None], keys[None], values[None], mask, scale=scale)[0])
    return torch.cat(out, 1)


def softcap_weights(q: Tensor, k: Tensor, mask: Tensor, scale: float | None, cap: float) -> Tensor:
    """Float32 attention weights [..., queries, keys] with Gemma-2's soft cap, which fused attention lacks."""
    return softcap(q @ k.mT * (scale or q.shape[-1] ** -0.5), cap).masked_fill(~mask, -torch.inf).float().softmax(-1)


def causal_mask(device: torch.device, queries: int, keys: int, window: int | None) -> Tensor:
    """Returns [queries, keys], true where a query may attend. The queries are the sequence's last tokens."""
    mask = torch.ones(queries, keys, dtype=torch.bool, device=device).tril(keys - queries)
    return mask.triu(keys - queries + 1 - window) if window else mask


def softcap(scores: Tensor, cap: float | None) -> Tensor:
    """Gemma-2's soft cap on attention scores and logits."""
    return (scores / cap).tanh() * cap if cap else scores


def position_ids(lengths: list[int], device: torch.device) -> Tensor:
    return torch.cat([torch.arange(length, device=device) for length in lengths])
