"""`reference_layer`'s operations, each by the fastest way that the device allows."""

import functools
from typing import Any

import numba
import torch
from torch import Tensor

from greenroom.kernels import reference_layer as reference
from greenroom.kernels.cpu import attention, likeliest, pointwise
from greenroom.kernels.paging import Plan

MOST_SELECTED = 256  # with more, sorting beats insertion


def norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    if not x.is_cpu:
        return reference.norm(x, weight, epsilon)
    return torch.from_numpy(pointwise.norm(x.contiguous().numpy(), weight.numpy(), epsilon))


def gate(x: Tensor, gelu: bool) -> Tensor:
    return torch.from_numpy(pointwise.gate(x.contiguous().numpy(), gelu)) if x.is_cpu else reference.gate(x, gelu)


def rotate(x: Tensor, cos: Tensor, sin: Tensor, factors: Tensor, norms: Tensor, epsilon: float) -> None:
    if not x.is_cpu:
        return reference.rotate(x, cos, sin, factors, norms, epsilon)
    pointwise.rotate(x.numpy(), cos.numpy(), sin.numpy(), factors.numpy(), norms.numpy(), epsilon)
    return None


def value_size(head_dim: int, device: torch.device) -> int:
    """How wide a page's values are: the CPU reads whole vectors."""
    return head_dim + -head_dim % attention.LANES if device.type == "cpu" else head_dim


def attend(x: Tensor, keys: Tensor, values: Tensor, plan: Plan, window: int, cap: float) -> Tensor:
    """Takes the heads of queries, keys and values side by side, and adds the keys and values to their pages."""
    kv_heads = keys.shape[1]
    heads: Any = x.numpy() if x.is_cpu else x
    q, k, v = heads[:, : -2 * kv_heads], heads[:, -2 * kv_heads : -kv_heads], heads[:, -kv_heads:]
    if not x.is_cpu:
        from greenroom.kernels.cuda.attention import attend

        reference.write(k, v, keys, values, plan.slots)
        return attend(q, keys, values, plan, window, cap)
    pages = [(part.view(torch.int16) if part.dtype == torch.float16 else part).numpy() for part in (keys, values)]
    attention.write(k, v, *pages, plan.slots)
    return torch.from_numpy(attention.attend(q, *pages, plan, window, cap, _threads()))


def top(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` largest of each row, largest first, and their tokens."""
    if not logits.is_cpu or count > MOST_SELECTED:
        values, tokens = logits.topk(count)
        return values, tokens
    values, tokens = likeliest.likeliest(logits.numpy(), count)
    return torch.from_numpy(values), torch.from_numpy(tokens)


def log_sum_exp(logits: Tensor) -> Tensor:
    return torch.from_numpy(likeliest.log_sum_exp(logits.numpy())) if logits.is_cpu else logits.logsumexp(-1)


@functools.cache
def _threads() -> int:
    return int(numba.get_num_threads())
