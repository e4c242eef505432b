"""A decoder layer's operations other than matmuls, in plain torch. A GPU runs these as they are, except `attend`."""

import torch
from torch import Tensor
from torch.nn import functional

from greenroom.kernels.paging import PAGE, AttentionMetadata, pages_for


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """Normalizes the last axis in float32. The weight must be float32."""
    return (functional.rms_norm(x.float(), x.shape[-1:], eps=epsilon) * weight).to(x.dtype)


def gated_activation(x: Tensor, gelu: bool) -> Tensor:
    """Computes SwiGLU or GeGLU: the activation of the left half of `x`, times its right half."""
    gates, values = x.chunk(2, -1)
    return (functional.gelu(gates, approximate="tanh") if gelu else functional.silu(gates)) * values


def apply_rope(x: Tensor, cos: Tensor, sin: Tensor, factors: Tensor, norms: Tensor, epsilon: float) -> None:
    """Applies QK-norm, RoPE and a scale factor, in place, to the first len(factors) heads of `x`.

    `x` is [tokens, heads, head_dim], `norms` is [len(factors) or 0, head_dim], and the angles [tokens, head_dim / 2].
    """
    heads = x[:, : len(factors)]
    low, high = (rms_norm(heads, norms, epsilon) if len(norms) else heads).chunk(2, -1)
    cos, sin = cos[:, None], sin[:, None]
    heads.copy_(torch.cat([low * cos - high * sin, high * cos + low * sin], -1) * factors[:, None])


def store_kv(x: Tensor, keys: Tensor, values: Tensor, slots: Tensor) -> None:
    """Writes the keys and values of `x` [tokens, q + k + v heads, head_dim] into one layer's pages."""
    (k, v), pages, offsets = x[:, -2 * keys.shape[1] :].chunk(2, 1), slots // PAGE, slots % PAGE
    keys[pages, :, :, offsets], values[pages, :, offsets] = k.to(keys.dtype), v.to(keys.dtype)


def attend(x: Tensor, keys: Tensor, values: Tensor, meta: AttentionMetadata, window: int, cap: float) -> Tensor:
    """Stores the keys and values, and attends with the pre-scaled queries. A `window` or soft `cap` of 0 is off."""
    store_kv(x, keys, values, meta.slots)
    q = x[:, : -2 * keys.shape[1]]
    pages, out = torch.as_tensor(meta.block_tables), torch.empty_like(q)

    def gather(cache: Tensor, start: int, tokens: int) -> Tensor:
        return cache[pages[start : start + pages_for(tokens)]].transpose(0, 1).flatten(1, 2)[:, :tokens]

    for first, count, length, prompt in meta.groups.tolist():
        for t in range(first, first + count):
            context = int(meta.positions[t]) + 1
            parts = (prompt, min(context, length)), (int(meta.reply_tables[t]), max(0, context - length))
            k, v = (torch.cat([gather(c, *part) for part in parts], 1)[:, -window:].float() for c in (keys.mT, values))
            scores = q[t].float().unflatten(0, (len(k), -1)) @ k.mT
            out[t] = (((scores / cap).tanh() * cap if cap else scores).softmax(-1) @ v).flatten(0, 1)
    return out
