"""Quantizes weights on the CPU. Each row or group is scaled, rounded and packed while it is in cache.

A call uses one core. The quantizer runs one call per core, on different rows.
"""

from typing import Any

import numpy as np
from numba import njit

from greenroom.kernels.cpu.floats import FORMATS, Array, as_bits, from_float32, largest_magnitude, round_scale, widen
from greenroom.kernels.scheme import FP8, INT4, LARGEST, SPAN, STEPS, Scheme

f32, u32 = np.float32, np.uint32
compiled = njit(cache=True, nogil=True, error_model="numpy")


@compiled
def _nearest(ratio: float, low: int, high: int) -> Any:
    return min(max(np.rint(ratio), f32(low)), f32(high))


@compiled
def _e4m3(ratio: float) -> Any:
    size: Any = min(abs(ratio), f32(448))
    bits = as_bits(size)
    normal = u32(u32(bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20) - u32(120 << 3)
    code = u32(normal) if size >= f32(2.0**-6) else u32(np.int32(np.rint(size * f32(512))))
    return code | ((as_bits(ratio) >> 24) & 0x80)


@compiled
def _quantize_rows(
    weight: Array, codes: Array, scales: Array, is_fp8: bool, largest: float, fmt: tuple[int, int, int]
) -> None:
    precision, least, infinity = fmt
    for n in range(len(weight)):
        row, out = weight[n], codes[n]
        top = largest_magnitude(row)
        scale = round_scale(widen(top) / f32(largest), precision, least)
        scales[n, 0] = scale if top < infinity else np.nan
        if is_fp8:
            for k in range(len(row)):
                out[k] = _e4m3(widen(row[k]) / scale)
        else:
            for k in range(len(row)):
                out[k] = np.int32(_nearest(widen(row[k]) / scale, -128, 127)) + 128
            out[len(row) :] = 0


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)  # sums of integers are exact in any order
def _best_step(integers: Array) -> Any:
    best, least_error = f32(0), f32(2**30)
    for candidate in STEPS:
        step, inverse, error = f32(candidate), f32(1 / candidate), f32(0)
        for k in range(len(integers)):
            residual = integers[k] - min(max(np.rint(integers[k] * inverse), f32(-8)), f32(7)) * step
            error += residual * residual
        if error < least_error:
            best, least_error = step, error
    return best


@compiled
def _quantize_groups(groups: Array, codes: Array, scales: Array, search: bool, fmt: tuple[int, int, int]) -> None:
    precision, least, infinity = fmt
    integers, nibbles = np.empty(groups.shape[1], f32), np.empty(groups.shape[1], np.uint8)
    pairs = nibbles.view(np.uint16)
    for g in range(len(groups)):
        group, out = groups[g], codes[g]
        bits = largest_magnitude(group)
        top = widen(bits)
        scale = top / f32(7.5)
        if search and top > 0:
            for k in range(len(group)):
                integers[k] = np.rint(widen(group[k]) / top * f32(SPAN))
            scale = top / f32(SPAN) * _best_step(integers)
        scale = round_scale(scale, precision, least)
        scales[g] = scale if bits < infinity else np.nan
        for k in range(len(group)):
            nibbles[k] = np.int32(_nearest(widen(group[k]) / scale, -8, 7)) + 8
        for k in range(len(out)):
            out[k] = pairs[k] | pairs[k] >> 4


def quantize(weight: Array, dtype: str, scheme: Scheme) -> tuple[Array, Array]:
    """Returns the codes and scales of a [rows, columns] weight. The weight and scales are raw bits of `dtype`."""
    rows, columns = weight.shape
    codes = np.empty((rows, scheme.row_bytes(columns)), np.uint8)
    scales = np.empty((rows, scheme.row_scales(columns)), f32)
    fmt = FORMATS[dtype][1:]
    if scheme.kind == INT4:
        groups, group_codes = weight.reshape(-1, scheme.group), codes.reshape(-1, scheme.group // 2)
        _quantize_groups(groups, group_codes, scales.reshape(-1), scheme.search, fmt)
    else:
        _quantize_rows(weight, codes, scales, scheme.kind == FP8, LARGEST[scheme.kind], fmt)
    return codes, from_float32(scales, dtype)
