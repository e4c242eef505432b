"""Paged attention on a GPU. A program takes one group's queries for one KV head, and reads their prompt once."""

import torch
import triton
import triton.language as tl

from greenroom.kernels import paging
from greenroom.kernels.paging import AttentionMetadata
from greenroom.kernels.reference_layer import store_kv

PAGE, GROUP = tl.constexpr(paging.PAGE), tl.constexpr(paging.GROUP)
MASKED = tl.constexpr(-1e30)  # finite, because -inf minus -inf is NaN
MAX_SUMS = 128 * 64  # accumulators per program; more would spill from the registers


@triton.jit
def accumulate(q, state, keys, values, table, starts, ends, cap, STRIDE, SIZE: tl.constexpr, WIDTH: tl.constexpr):
    """Adds one block table's pages to an online softmax. Row i attends to the tokens starts[i]:ends[i]."""
    top, total, sums = state
    d, offsets = tl.arange(0, WIDTH), tl.arange(0, PAGE)
    high = tl.max(ends)
    first = tl.min(tl.where(starts < ends, starts, high)) // PAGE * PAGE
    while first < high:
        page, at = tl.load(table + first // PAGE).to(tl.int64) * STRIDE, first + offsets
        k = tl.load(keys + page + d[:, None] * PAGE + offsets[None, :], d[:, None] < SIZE, other=0)
        scores = tl.dot(q, k, input_precision="ieee")
        if cap > 0:
            scores = (2 * tl.sigmoid(2 * scores / cap) - 1) * cap
        visible = (at[None, :] >= starts[:, None]) & (at[None, :] < ends[:, None])
        scores = tl.where(visible, scores, MASKED)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, rescale = tl.where(visible, tl.exp(scores - new_top[:, None]), 0), tl.exp(top - new_top)
        written = (at[:, None] < high) & (d[None, :] < SIZE)  # the rest of a page may hold anything
        v = tl.load(values + page + offsets[:, None] * SIZE + d[None, :], written, other=0)
        sums = sums * rescale[:, None] + tl.dot(weights.to(v.dtype), v, input_precision="ieee")
        top, total, first = new_top, total * rescale + tl.sum(weights, 1), first + PAGE
    return top, total, sums


@triton.jit
def attention_kernel(
    queries,
    keys,
    values,
    out,
    table,
    groups,
    positions,
    reply_tables,
    window,
    cap,
    KV_HEADS: tl.constexpr,
    HEADS: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """HEADS query heads share a KV head, and a program takes BLOCK_HEADS of them. WIDTH is the padded head SIZE."""
    group, kv_head = groups + 4 * tl.program_id(0), tl.program_id(1)
    first, count, length, prompt = tl.load(group), tl.load(group + 1), tl.load(group + 2), tl.load(group + 3)
    rows, d = tl.arange(0, GROUP * BLOCK_HEADS), tl.arange(0, WIDTH)
    token, head = rows // BLOCK_HEADS, tl.program_id(2) * BLOCK_HEADS + rows % BLOCK_HEADS
    at = ((first + token).to(tl.int64) * KV_HEADS * HEADS + kv_head * HEADS + head)[:, None] * SIZE + d[None, :]
    real = ((token < count) & (head < HEADS))[:, None] & (d[None, :] < SIZE)
    q = tl.load(queries + at, real, other=0)
    ends = tl.load(positions + first + token, token < count, other=-1) + 1
    starts = tl.where(window > 0, tl.maximum(ends - window, 0), 0)

    keys, values, stride = keys + kv_head * PAGE * SIZE, values + kv_head * PAGE * SIZE, KV_HEADS * PAGE * SIZE
    zeros = tl.zeros([GROUP * BLOCK_HEADS], tl.float32)
    state = zeros + MASKED, zeros, tl.zeros([GROUP * BLOCK_HEADS, WIDTH], tl.float32)
    prompt_ends = tl.minimum(ends, length)
    state = accumulate(q, state, keys, values, table + prompt, starts, prompt_ends, cap, stride, SIZE, WIDTH)
    index = tl.where(tl.max(ends) > length, 0, count)  # prefill tokens have no reply pages
    while index < count:
        reply, reply_ends = table + tl.load(reply_tables + first + index), tl.where(token == index, ends - length, 0)
        reply_starts = tl.maximum(starts - length, 0)
        state = accumulate(q, state, keys, values, reply, reply_starts, reply_ends, cap, stride, SIZE, WIDTH)
        index += 1
    tl.store(out + at, state[2] / tl.where(token < count, state[1], 1)[:, None], real)


def layout(heads: int, kv_heads: int, size: int) -> dict[str, int]:
    width, per_kv_head = max(16, triton.next_power_of_2(size)), heads // kv_heads
    block = min(triton.next_power_of_2(per_kv_head), max(1, MAX_SUMS // (paging.GROUP * width)))
    return {"KV_HEADS": kv_heads, "HEADS": per_kv_head, "BLOCK_HEADS": block, "SIZE": size, "WIDTH": width}


def attend(
    x: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, meta: AttentionMetadata, window: int, cap: float
) -> torch.Tensor:
    store_kv(x, keys, values, meta.slots)
    q = x[:, : -2 * keys.shape[1]]
    out, sizes = q.new_empty(q.shape), layout(q.shape[1], keys.shape[1], q.shape[2])
    with torch.cuda.device_of(q):
        launch = attention_kernel[len(meta.groups), keys.shape[1], triton.cdiv(sizes["HEADS"], sizes["BLOCK_HEADS"])]
        launch(q.contiguous(), keys, values, out, *meta[:4], window, float(cap), **sizes)
    return out
