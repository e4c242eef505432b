"""Dequantizes int8, FP8 and int4 weights on a GPU."""

import torch
import triton
import triton.language as tl

from greenroom.kernels import scheme as schemes
from greenroom.kernels.cuda.floats import autotuned, from_e4m3
from greenroom.kernels.scheme import Scheme

FP8, INT4 = tl.constexpr(schemes.FP8), tl.constexpr(schemes.INT4)


@triton.jit
def decode(row_starts, mask, first, count, SCHEME: tl.constexpr, BLOCK: tl.constexpr):
    """Loads [rows, BLOCK] unscaled weights from column `first`. Columns past `count` hold finite garbage."""
    if SCHEME == INT4:
        k = tl.arange(0, BLOCK // 2)[None, :]
        byte = tl.load(row_starts + first // 2 + k, mask & (k < count // 2), other=0).to(tl.int32)
        values = (tl.interleave(byte & 15, byte >> 4) - 8).to(tl.float32)
    else:
        k = tl.arange(0, BLOCK)[None, :]
        byte = tl.load(row_starts + first + k, mask & (k < count), other=0).to(tl.int32)
        values = from_e4m3(byte) if SCHEME == FP8 else (byte - 128).to(tl.float32)
    return values


@autotuned(["K", "SCHEME"], ({"BLOCK_N": 32}, 4), ({"BLOCK_N": 64}, 8))
@triton.jit
def dequantize_kernel(
    codes,
    scales,
    out,
    N,
    K: tl.constexpr,
    BYTES: tl.constexpr,
    SCHEME: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    n = tl.program_id(0).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)[:, None]
    first, k = tl.program_id(1) * STEP, tl.arange(0, BLOCK_K)[None, :]
    count = tl.minimum(STEP, K - first)
    scale = tl.load(scales + (n * (K // STEP) + first // STEP if SCHEME == INT4 else n), n < N, other=0)
    values = decode(codes + n * BYTES, n < N, first, count, SCHEME, BLOCK_K) * scale
    tl.store(out + n * K + first + k, values, (n < N) & (k < count))


def layout(scheme: Scheme, columns: int) -> dict[str, int]:
    """Returns the kernel's constants. It takes STEP columns (one group) at a time, so a tile's row has one scale."""
    step = scheme.group or 128
    shape = {"K": columns, "BYTES": scheme.row_bytes(columns), "SCHEME": scheme.kind}
    return shape | {"STEP": step, "BLOCK_K": max(step, 16)}


def dequantize(
    codes: torch.Tensor, scales: torch.Tensor, scheme: Scheme, columns: int, dtype: torch.dtype
) -> torch.Tensor:
    """Returns the [rows, columns] weight in `dtype`. The scales must be float32."""
    rows, constants = len(codes), layout(scheme, columns)
    out, steps = codes.new_empty((rows, columns), dtype=dtype), triton.cdiv(columns, constants["STEP"])
    with torch.cuda.device_of(codes):
        launch = dequantize_kernel[lambda config: (triton.cdiv(rows, config["BLOCK_N"]), steps)]
        launch(codes, scales, out, rows, **constants)
    return out
