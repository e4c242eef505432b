"""`reference.linear` for int8 weights, with the CPU's integer dot products.

They need int8 inputs, and a row's few outliers would make its step so coarse that it costs ten times the
weights' own error. So the outliers are left out of the integer product and added in floating point.
"""

import functools

import numpy as np
import torch
from numba import njit

from greenroom.kernels.cpu.floats import Array
from greenroom.kernels.cpu.linear import REORDER

OUTLIER = 8.0  # times the row's mean magnitude: 6.4 standard deviations of a normal distribution


@njit(cache=True, nogil=True, fastmath=REORDER, error_model="numpy")
def _quantize_rows(x: Array, codes: Array, limits: Array) -> None:
    for m in range(len(x)):
        row, out = x[m], codes[m]
        total = np.float32(1e-30)
        for k in range(len(row)):
            total += abs(row[k])
        limit = limits[m] = np.float32(OUTLIER / len(row)) * total
        inverse = np.float32(127) / limit
        for k in range(len(row)):
            out[k] = np.int32(np.rint(row[k] * inverse if abs(row[k]) <= limit else np.float32(0)))


@njit(cache=True, nogil=True, fastmath=REORDER, error_model="numpy")
def _finish(sums: Array, x: Array, limits: Array, weight: Array, scale: Array, result: Array) -> None:
    for m in range(len(x)):
        row, out, limit = x[m], result[m], limits[m]
        step = limit / np.float32(127)
        for n in range(len(out)):
            out[n] = np.float32(sums[m, n]) * step
        for k in range(len(row)):
            value = row[k]
            if abs(value) > limit:
                for n in range(len(out)):
                    out[n] += value * np.float32(weight[k, n])
        for n in range(len(out)):
            out[n] *= scale[n]


def linear_int8(x: torch.Tensor, transposed_codes: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    """Takes the codes as [K, N], so that the weights which meet one outlier lie side by side."""
    rows = x.contiguous().numpy()
    codes, limits = np.empty(rows.shape, np.int8), np.empty(len(rows), np.float32)
    _quantize_rows(rows, codes, limits)
    sums = torch._int_mm(torch.from_numpy(codes), transposed_codes).numpy()
    result = np.empty(sums.shape, np.float32)
    _finish(sums, rows, limits, transposed_codes.numpy(), scale.numpy(), result)
    return torch.from_numpy(result)


@functools.cache
def is_supported() -> bool:
    """Whether this CPU's integer product is fast, and exact where 16-bit partial sums would saturate."""
    extreme = torch.full((32, 64), 127, dtype=torch.int8)
    return bool(torch.cpu._is_vnni_supported() and (torch._int_mm(extreme, -extreme.T) == -127 * 127 * 64).all())
