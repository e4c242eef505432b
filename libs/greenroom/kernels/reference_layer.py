"""What a layer computes besides its products, in plain torch. On CUDA, all but `attend` run as they stand here."""

import torch
from torch import Tensor
from torch.nn import functional

from greenroom.kernels.paging import PAGE, AttentionMetadata, pages_for


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """Takes a float32 weight."""
    return (functional.rms_norm(x.float(), x.shape[-1:], eps=epsilon) * weight).to(x.dtype)


def gated_activation(x: Tensor, gelu: bool) -> Tensor:
    """The activation of the left half, times the right half."""
    gates, values = x.chunk(2, -1)
    return (functional.gelu(gates, approximate="tanh") if gelu else functional.silu(gates)) * values


def apply_rope(x: Tensor, cos: Tensor, sin: Tensor, factors: Tensor, norms: Tensor, epsilon: float) -> None:
    """Norms, rotates and scales the first heads of [tokens, heads, head_dim] in place: one for each factor.

    `norms` is [those heads, head_dim], or has no rows. The angles are [tokens, head_dim / 2].
    """
    heads = x[:, : len(factors)]
    low, high = (rms_norm(heads, norms, epsilon) if len(norms) else heads).chunk(2, -1)
    cos, sin = cos[:, None], sin[:, None]
    heads.copy_(torch.cat([low * cos - high * sin, high * cos + low * sin], -1) * factors[:, None])


def store_kv(x: Tensor, keys: Tensor, values: Tensor, slots: Tensor) -> None:
    """`x` is [tokens, heads, head_dim]: scaled queries, keys and values. Puts the last two into a layer's pages."""
    (k, v), pages, offsets = x[:, -2 * keys.shape[1] :].chunk(2, 1), slots // PAGE, slots % PAGE
    keys[pages, :, :, offsets], values[pages, :, offsets] = k.to(keys.dtype), v.to(keys.dtype)


def attend(x: Tensor, keys: Tensor, values: Tensor, meta: AttentionMetadata, window: int, cap: float) -> Tensor:
    """Writes `x` first. `cap` is a soft limit on the scores; 0 is no limit, and no window."""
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
