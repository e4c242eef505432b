"""`reference_layer.attend`. The queries of a group make one matrix, so each page of the prompt is read once for all."""

from typing import Any

import numpy as np
from numba import prange

from greenroom.kernels.cpu import vectors
from greenroom.kernels.cpu.floats import Array, exp, largest, tanh
from greenroom.kernels.cpu.vectors import fma, inner, load, parallel, prefetch, put, splat, store
from greenroom.kernels.paging import PAGE, Plan

f32 = np.float32
LANES = 64 if vectors.REGISTER == 16 else 16  # four rows of them fill half of the registers
LARGEST_F16 = f32(65504)


@inner
def _multiply(a: Array, b: Array, following: Array, out: Array, add: bool) -> None:
    """out = a @ b, four rows at a time, while the `following` b is fetched. Rows past the end repeat the last."""
    last, zero = len(a) - 1, splat(f32(0), LANES)
    for n in range(0, out.shape[1], LANES):
        for i in range(0, len(a), 4):
            j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            w = x = y = z = zero
            if add:
                w, x = load(out, (i, n), LANES), load(out, (j, n), LANES)
                y, z = load(out, (k, n), LANES), load(out, (m, n), LANES)
            a0, a1, a2, a3 = a[i], a[j], a[k], a[m]
            for d in range(a.shape[1]):
                prefetch(following, (d, n + i // 4 % 2 * LANES // 2))
                row = load(b, (d, n), LANES)
                w, x, y, z = fma(w, row, a0[d]), fma(x, row, a1[d]), fma(y, row, a2[d]), fma(z, row, a3[d])
            for target, sums in ((i, w), (j, x), (k, y), (m, z)):
                store(out, (target, n), sums)


@inner
def _score(q: Array, keys: Array, pages: Array, low: int, high: int, scores: Array) -> None:
    for start in range(low // PAGE * PAGE, high, PAGE):
        following = keys[pages[min(start + PAGE, high - 1) // PAGE]]
        _multiply(q, keys[pages[start // PAGE]], following, scores[:, start : start + PAGE], False)


@inner
def _mix(weights: Array, values: Array, pages: Array, low: int, high: int, sums: Array) -> None:
    for start in range(low // PAGE * PAGE, high, PAGE):
        first, following = max(low, start), values[pages[min(start + PAGE, high - 1) // PAGE]]
        page = values[pages[start // PAGE], first - start :]
        _multiply(weights[:, first : min(high, start + PAGE)], page, following, sums, True)


@inner
def _exponentiate(scores: Array, top: float) -> Any:
    total = f32(0)
    for i in range(len(scores)):
        scores[i] = exp(scores[i] - top)
        total += scores[i]
    return total


@inner
def _softmax(prompt: Array, reply: Array, cap: float) -> Any:
    """In place, over two runs of scores. Returns what is left to divide by."""
    for scores in (prompt, reply):
        for i in range(len(scores) if cap else 0):
            scores[i] = tanh(scores[i] / cap) * cap
    top = max(largest(prompt), largest(reply))
    return _exponentiate(prompt, top) + _exponentiate(reply, top)


@vectors.serial
def _attend(
    q: Array, keys: Array, values: Array, plan: Plan, group: Array, first: int, window: int, cap: float, out: Array
) -> None:
    """For some tokens of a group, from `first` on, and the query heads of one key head."""
    (count, heads, size), length, prompt = q.shape, group[2], plan.pages[group[3] :]
    ends = plan.positions[first : first + count] + 1
    starts = np.maximum(0, ends - window) if window else 0 * ends
    high = min(ends.max(), length)
    low = min(starts.min(), high)
    rows, sums = q.copy().reshape(-1, size), np.zeros((count * heads, values.shape[2]), f32)
    shared, own = np.empty((len(rows), high + PAGE), f32), np.empty((heads, max(0, ends.max() - length) + PAGE), f32)
    totals = np.empty(len(rows), f32)

    _score(rows, keys, prompt, low, high, shared)
    for t in range(count):
        mine, reply = slice(t * heads, (t + 1) * heads), plan.pages[plan.replies[first + t] :]
        start, end = min(starts[t], high), min(ends[t], high)
        own_start, own_end = max(0, starts[t] - length), max(0, ends[t] - length)
        _score(rows[mine], keys, reply, own_start, own_end, own)
        for h in range(heads):
            row = shared[t * heads + h]
            totals[t * heads + h] = _softmax(row[start:end], own[h, own_start:own_end], cap)
            row[low:start], row[end:high] = 0, 0
        _mix(own, values, reply, own_start, own_end, sums[mine])
    _mix(shared, values, prompt, low, high, sums)
    for r in range(len(rows)):
        for d in range(size):
            out[r // heads, r % heads, d] = sums[r, d] / totals[r]


@parallel
def attend(q: Array, keys: Array, values: Array, plan: Plan, window: int, cap: float, threads: int) -> Array:
    kv_heads, out = keys.shape[1], np.empty(q.shape, f32)
    heads, groups = q.shape[1] // kv_heads, plan.groups
    halves = 2 if len(groups) * kv_heads < 2 * threads else 1  # or some threads would have nothing to do
    pages, _, positions, replies, slots = plan
    for thread in prange(threads):  # in turns, because a prompt's later groups have more to read
        for unit in range(np.int64(thread), kv_heads * len(groups) * halves, threads):
            head, group, half = unit // (len(groups) * halves), groups[unit // halves % len(groups)], unit % halves
            first, last = group[0] + group[1] * half // halves, group[0] + group[1] * (half + 1) // halves
            if first < last:
                mine, whole = slice(head * heads, (head + 1) * heads), Plan(pages, groups, positions, replies, slots)
                queries, results = q[first:last, mine], out[first:last, mine]
                _attend(queries, keys[:, head], values[:, head], whole, group, first, window, f32(cap), results)
    return out


@parallel
def write(k: Array, v: Array, keys: Array, values: Array, slots: Array) -> None:
    """`reference_layer.write`."""
    limit = LARGEST_F16 if keys.itemsize == 2 else f32(np.inf)
    for t in prange(len(k)):
        page, offset = divmod(slots[t], PAGE)
        for head in range(k.shape[1]):
            for d in range(k.shape[2]):
                put(keys, (page, head, d, offset), min(max(k[t, head, d], -limit), limit))
            for d in range(k.shape[2]):
                put(values, (page, head, offset, d), min(max(v[t, head, d], -limit), limit))
