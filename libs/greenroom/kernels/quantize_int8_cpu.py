"""`reference.quantize_int8` on the CPU: each row is scaled, rounded and packed while it is in cache."""

import numpy as np
from numba import njit, prange

from greenroom.kernels.floats import FORMATS, Array, largest_magnitude, narrow, round_to, widen


@njit(parallel=True, cache=True, nogil=True, error_model="numpy")
def _kernel(weight: Array, packed: Array, scales: Array, precision: int, least: int, infinity: int) -> None:
    for n in prange(len(weight)):
        row, codes = weight[n], packed[n]
        top = largest_magnitude(row)
        scale = round_to(np.float64(widen(top) / np.float32(127.5)), precision, least)
        if scale == 0:
            scale = np.float32(2.0 ** (1 - precision))
        scales[n] = scale if top < infinity else np.nan
        for k in range(len(row)):
            code = min(max(np.rint(widen(row[k]) / scale), np.float32(-128)), np.float32(127))
            codes[k] = np.int32(code) + 128
        codes[len(row) :] = 0


def quantize_int8(weight: Array, dtype: str) -> tuple[Array, Array]:
    """Takes the weights, and gives the scales, as the bits of `dtype`."""
    rows, columns = weight.shape
    packed = np.empty((rows, columns + -columns % 4), np.uint8)
    scales = np.empty(rows, np.float32)
    _, precision, least_exponent, infinity = FORMATS[dtype]
    _kernel(weight, packed, scales, precision, least_exponent, infinity)
    return packed.view(np.int32), narrow(scales, dtype)[:, None]
