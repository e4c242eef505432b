"""Paged attention on the CPU. A group's queries form one matrix, so each prompt page is read once per group.

Pages hold 32-bit words: one float32, or two bf16 in a uint32, which multiply twice as fast on CPUs with bf16 dot
products. A key word pairs adjacent dimensions, and a value word pairs adjacent tokens.
"""

from typing import Any

import numpy as np
from numba import prange

from greenroom.kernels.cpu import vectors
from greenroom.kernels.cpu.floats import Array, as_bits, exp, largest, tanh
from greenroom.kernels.cpu.vectors import inner, load, parallel, prefetch, splat, store, word_dot
from greenroom.kernels.paging import PAGE, AttentionMetadata

f32 = np.float32
LANES = 64 if vectors.REGISTER == 16 else 16  # four rows of this width fill half of the vector registers


def new_pages(layers: int, pages: int, heads: int, head_dim: int, paired: bool) -> tuple[Array, Array]:
    """Allocates the key and value pages. They are zeroed now, so that resident memory does not grow later."""
    per_word, kind = (2, np.uint32) if paired else (1, f32)
    shapes = (head_dim // per_word, PAGE), (PAGE // per_word, head_dim + -head_dim % LANES)
    keys, values = (vectors.aligned((layers, pages, heads, *shape), kind) for shape in shapes)
    keys[:] = values[:] = 0
    return keys, values


@inner
def _bf16(value: float) -> Any:
    """Rounds to bf16 bits, with ties away from zero. NaNs that arithmetic produced stay NaN."""
    return np.uint16(np.uint32(as_bits(value) + 0x8000) >> 16)


@inner
def _to_words(numbers: Array, words: Array, per_word: int) -> None:
    halves, whole = words.view(np.uint16), words.view(f32)
    if per_word == 2:
        for i in range(len(numbers)):
            halves[i] = _bf16(numbers[i])
    else:
        for i in range(len(numbers)):
            whole[i] = numbers[i]


@inner
def _matmul(a: Array, b: Array, next_b: Array, out: Array, add: bool) -> None:
    """Computes out = a @ b four rows at a time, and prefetches `next_b`. Rows past the end repeat the last row."""
    last, zero = len(a) - 1, splat(f32(0), LANES)
    for n in range(0, out.shape[1], LANES):
        for i in range(0, len(a), 4):
            j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            w = x = y = z = zero
            if add:
                w, x = load(out, (i, n), LANES), load(out, (j, n), LANES)
                y, z = load(out, (k, n), LANES), load(out, (m, n), LANES)
            a0, a1, a2, a3, ahead = a[i], a[j], a[k], a[m], n + i * 8 % LANES
            for d in range(a.shape[1]):
                for line in range(0, LANES // 2, 16):
                    prefetch(next_b, (d, ahead + line))
                row = load(b, (d, n), LANES)
                w, x = word_dot(w, row, a0[d]), word_dot(x, row, a1[d])
                y, z = word_dot(y, row, a2[d]), word_dot(z, row, a3[d])
            for target, sums in ((i, w), (j, x), (k, y), (m, z)):
                store(out, (target, n), sums)


@inner
def _score(q: Array, keys: Array, values: Array, table: Array, low: int, high: int, scores: Array) -> None:
    for start in range(low // PAGE * PAGE, high, PAGE):
        next_page = keys[table[start // PAGE + 1]] if start + PAGE < high else values[table[low // PAGE]]
        _matmul(q, keys[table[start // PAGE]], next_page, scores[:, start : start + PAGE], False)


@inner
def _sum_values(weights: Array, values: Array, table: Array, low: int, high: int, sums: Array) -> None:
    size = values.shape[1]
    low, high = low * size // PAGE, -(-high * size // PAGE) if low < high else 0  # from tokens to words
    for start in range(low // size * size, high, size):
        first, next_page = max(low, start), values[table[min(start + size, high - 1) // size]]
        page = values[table[start // size], first - start :]
        _matmul(weights[:, first : min(high, start + size)], page, next_page, sums, True)


@inner
def _mask(scores: Array, first: int, start: int, end: int, last: int, cap: float) -> None:
    """Soft-caps scores[start:end], and masks the rest of scores[first:last]."""
    visible = scores[start:end]
    for i in range(len(visible) if cap else 0):
        visible[i] = tanh(visible[i] / cap) * cap
    for masked in (scores[first:start], scores[end:last]):
        for i in range(len(masked)):
            masked[i] = -np.inf


@inner
def _softmax(scores: Array, weights: Array, per_word: int) -> Any:
    """Writes unnormalized softmax weights and returns their sum. It covers whole pages, to avoid scalar tails."""
    top, total = largest(scores), f32(0)
    for i in range(len(scores)):
        scores[i] = exp(scores[i] - top)
        total += scores[i]
    _to_words(scores, weights, per_word)
    return total


@vectors.serial
def _attend_group(
    q: Array,
    keys: Array,
    values: Array,
    meta: AttentionMetadata,
    group: Array,
    first: int,
    window: int,
    cap: float,
    out: Array,
) -> None:
    """Attends for a group's tokens from `first` on, with the query heads that share one KV head."""
    (count, heads, size), length, prompt = q.shape, group[2], meta.block_tables[group[3] :]
    positions, rows, per_word = meta.positions[first : first + count], count * heads, PAGE // values.shape[1]
    window = window or positions[-1] + 1
    high = min(positions[-1] + 1, length)
    low = min(max(0, positions[0] + 1 - window), high)
    # A row holds the prompt's scores, then a reply's. An odd number of cache lines per row avoids cache conflicts.
    reply_at, width = high + -high % PAGE, (positions[-1] // PAGE + 2) * PAGE + 16
    queries, scores = np.empty((rows, keys.shape[1]), keys.dtype), np.empty((rows, width), f32)
    weights, sums = np.empty((rows, width // per_word), keys.dtype), np.zeros((rows, values.shape[2]), f32)
    totals = np.empty(rows, f32)

    for r in range(rows):
        _to_words(np.ascontiguousarray(q[r // heads, r % heads]), queries[r], per_word)
    _score(queries, keys, values, prompt, low, high, scores)
    for t in range(count):
        part, reply = slice(t * heads, (t + 1) * heads), meta.block_tables[meta.reply_tables[first + t] :]
        start, end = max(0, positions[t] + 1 - window), positions[t] + 1
        reply_start, reply_end = max(0, start - length), max(0, end - length)
        start, end = min(start, high), min(end, high)
        page_start, page_end = reply_at + reply_start // PAGE * PAGE, reply_at + reply_end + -reply_end % PAGE
        since = low // PAGE * PAGE if page_start == reply_at else page_start  # a window may exclude the prompt
        _score(queries[part], keys, values, reply, reply_start, reply_end, scores[part, reply_at:])
        for r in range(t * heads, (t + 1) * heads):
            _mask(scores[r], low // PAGE * PAGE, start, end, reply_at, cap)
            _mask(scores[r], page_start, reply_at + reply_start, reply_at + reply_end, page_end, cap)
            totals[r] = _softmax(scores[r, since:page_end], weights[r, since // per_word :], per_word)
            if since == page_start > reply_at:
                weights[r, : reply_at // per_word] = 0
        _sum_values(weights[part, reply_at // per_word :], values, reply, reply_start, reply_end, sums[part])
    _sum_values(weights, values, prompt, low, high, sums)
    for r in range(rows):
        row = out[r // heads, r % heads]
        for d in range(size):
            row[d] = sums[r, d] / totals[r]


@inner
def _store_kv(k: Array, v: Array, keys: Array, values: Array, offset: int) -> None:
    """Writes one head's key and value for one token into their page."""
    if len(values) == PAGE:
        for d in range(len(k)):
            keys[d, offset], values[offset, d] = k[d], v[d]
        return
    pairs = values[offset // 2]
    for d in range(len(keys)):
        keys[d, offset] = _bf16(k[2 * d]) | _bf16(k[2 * d + 1]) << 16
    for d in range(len(v)):  # the first token of a pair clears stale data in the second
        pairs[d] = np.uint32(pairs[d]) & 0xFFFF | _bf16(v[d]) << 16 if offset % 2 else _bf16(v[d])


@parallel
def attend(
    x: Array, keys: Array, values: Array, meta: AttentionMetadata, window: int, cap: float, threads: int
) -> Array:
    """Stores the keys and values of `x` [tokens, q + k + v heads, head_dim]; returns [tokens, q heads, head_dim]."""
    kv_heads, (tables, groups, positions, replies, slots) = keys.shape[1], meta
    heads = x.shape[1] // kv_heads - 2
    out = np.empty((len(x), heads * kv_heads, x.shape[2]), f32)
    for h in prange(kv_heads):
        for t in range(len(x)):
            (page, offset), k = divmod(slots[t], PAGE), heads * kv_heads + np.int64(h)
            _store_kv(x[t, k], x[t, k + kv_heads], keys[page, h], values[page, h], offset)
    halves = 2 if len(groups) * kv_heads < 2 * threads else 1  # split groups if threads would sit idle
    for thread in prange(threads):  # round-robin, because a prompt's later groups have more to read
        for unit in range(np.int64(thread), kv_heads * len(groups) * halves, threads):
            head, group, half = unit // (len(groups) * halves), groups[unit // halves % len(groups)], unit % halves
            first, last = group[0] + group[1] * half // halves, group[0] + group[1] * (half + 1) // halves
            if first < last:
                part = slice(head * heads, (head + 1) * heads)
                local = AttentionMetadata(tables, groups, positions, replies, slots)
                queries, results = x[first:last, part], out[first:last, part]
                _attend_group(queries, keys[:, head], values[:, head], local, group, first, window, f32(cap), results)
    return out
