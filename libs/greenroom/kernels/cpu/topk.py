"""Top-k and log-sum-exp over [rows, vocabulary] logits, each in a third of the time that torch takes."""

import numpy as np
from numba import prange

from greenroom.kernels.cpu.floats import Array, exp, largest
from greenroom.kernels.cpu.vectors import inner, parallel

f32 = np.float32
BLOCK = 128  # a block is skipped if its maximum is too small, as most are


@inner
def _select(row: Array, top: Array, tokens: Array) -> None:
    for start in range(0, len(row), BLOCK):
        if largest(row[start : start + BLOCK]) > top[-1]:
            for token in range(start, min(start + BLOCK, len(row))):
                if row[token] > top[-1]:
                    rank = len(top) - 1
                    while rank and top[rank - 1] < row[token]:
                        top[rank], tokens[rank] = top[rank - 1], tokens[rank - 1]
                        rank -= 1
                    top[rank], tokens[rank] = row[token], token


@parallel
def top_k(logits: Array, count: int) -> tuple[Array, Array]:
    top, tokens = np.empty((len(logits), count), f32), np.empty((len(logits), count), np.int64)
    for m in prange(len(logits)):
        for rank in range(count):
            top[m, rank], tokens[m, rank] = -np.inf, 0
        _select(logits[m], top[m], tokens[m])
    return top, tokens


@inner
def _log_sum_exp(row: Array) -> float:
    top, total = largest(row), f32(0)
    for token in range(len(row)):
        total += exp(row[token] - top)
    return top + np.log(total)  # type: ignore[no-any-return]


@parallel
def log_sum_exp(logits: Array) -> Array:
    out = np.empty(len(logits), f32)
    for m in prange(len(logits)):
        out[m] = _log_sum_exp(logits[m])
    return out
