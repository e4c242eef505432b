"""Quantized matmul for a few input rows on the CPU. Each weight row is dequantized in cache and used there."""

import numpy as np
from numba import njit, prange

from greenroom.kernels.cpu.dequantize import decode_row
from greenroom.kernels.cpu.floats import Array
from greenroom.kernels.cpu.vectors import REORDER
from greenroom.kernels.scheme import Scheme

BLOCK = 32


@njit(cache=True, nogil=True, fastmath=REORDER)
def _block(kind: int, x: Array, codes: Array, scales: Array, out: Array, first: int) -> None:
    weights = np.empty(x.shape[1], np.float32)
    for n in range(first, min(first + BLOCK, len(codes))):
        decode_row(kind, codes[n], scales[n], weights)
        for m in range(0, len(x), 4):  # four sums at once share each load of the weights
            a = b = c = d = np.float32(0)
            x0, x1, x2, x3 = x[m], x[m + 1], x[m + 2], x[m + 3]
            for k in range(len(weights)):
                w = weights[k]
                a, b, c, d = a + w * x0[k], b + w * x1[k], c + w * x2[k], d + w * x3[k]
            out[m, n], out[m + 1, n], out[m + 2, n], out[m + 3, n] = a, b, c, d


@njit(cache=True, nogil=True, parallel=True)
def _kernel(kind: int, x: Array, codes: Array, scales: Array, out: Array) -> None:
    for block in prange((len(codes) + BLOCK - 1) // BLOCK):
        _block(kind, x, codes, scales, out, np.int64(block) * BLOCK)


def linear(x: Array, codes: Array, scales: Array, scheme: Scheme) -> Array:
    """Returns x @ weight.T: [M, K] to [M, N]. The inputs and scales must be float32."""
    padded = np.zeros((len(x) + -len(x) % 4, x.shape[1]), np.float32)
    padded[: len(x)] = x
    out = np.empty((len(padded), len(codes)), np.float32)
    _kernel(scheme.kind, padded, codes, scales, out)
    return out[: len(x)]
