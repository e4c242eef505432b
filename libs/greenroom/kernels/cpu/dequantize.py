"""Dequantizes int8, FP8 and int4 weights to float32 on the CPU."""

import numpy as np
from numba import njit, prange

from greenroom.kernels.cpu.floats import Array, as_float
from greenroom.kernels.scheme import FP8, INT8, Scheme

f32 = np.float32


@njit(cache=True, nogil=True)
def decode_row(kind: int, codes: Array, scales: Array, out: Array) -> None:
    scale = scales[0]
    if kind == INT8:
        for k in range(len(out)):
            out[k] = f32(np.int8(codes[k] ^ 128)) * scale
    elif kind == FP8:
        for k in range(len(out)):
            # FP8 subnormals are decoded as normals and corrected, because float32 subnormals are very slow.
            size = np.uint32(codes[k] & 127)
            value = as_float(np.uint32((size << 20) + (120 << 23)))
            value = value if size >= 8 else value + value - f32(2.0**-6)
            out[k] = (value if codes[k] < 128 else -value) * scale
    else:
        for k in range(len(codes)):
            out[2 * k], out[2 * k + 1] = f32(np.int8((codes[k] & 15) - 8)), f32(np.int8((codes[k] >> 4) - 8))
        groups = out.reshape(len(scales), -1)
        for g in range(len(scales)):
            scale = scales[g]
            for k in range(groups.shape[1]):
                groups[g, k] *= scale


@njit(cache=True, nogil=True, parallel=True)
def _kernel(kind: int, codes: Array, scales: Array, out: Array) -> None:
    for n in prange(len(out)):
        decode_row(kind, codes[n], scales[n], out[n])


def dequantize(codes: Array, scales: Array, scheme: Scheme, columns: int) -> Array:
    """Returns the float32 [rows, columns] weight. The scales must be float32."""
    out = np.empty((len(codes), columns), f32)
    _kernel(scheme.kind, codes, scales, out)
    return out
