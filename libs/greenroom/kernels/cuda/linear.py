"""Quantized matmul (W8A16 and W4A16) for a few input rows on a GPU. Weights are dequantized in registers."""

import torch
import triton
import triton.language as tl

from greenroom.kernels.cuda.dequantize import INT4, decode, layout
from greenroom.kernels.cuda.floats import autotuned
from greenroom.kernels.scheme import Scheme

BLOCK_M = tl.constexpr(16)


@autotuned(["N", "K", "SCHEME"], ({"BLOCK_N": 32}, 4), ({"BLOCK_N": 16}, 2), ({"BLOCK_N": 64}, 4))
@triton.jit
def linear_kernel(
    x,
    codes,
    scales,
    out,
    M,
    N,
    K: tl.constexpr,
    BYTES: tl.constexpr,
    SCHEME: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    n = tl.program_id(0).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)[:, None]
    m = tl.program_id(1).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)[None, :]
    k = tl.arange(0, BLOCK_K)[:, None]
    total = tl.zeros([BLOCK_N, BLOCK_M], tl.float32)
    for first in range(0, K, STEP):
        count = tl.minimum(STEP, K - first)
        inputs = tl.load(x + m * K + first + k, (m < M) & (k < count), other=0)
        # Unscaled codes are exact in bf16 and fp16, so the scales are applied to the float32 sums.
        weights = decode(codes + n * BYTES, n < N, first, count, SCHEME, BLOCK_K).to(inputs.dtype)
        sums = tl.dot(weights, inputs, input_precision="ieee")
        total += sums * tl.load(scales + n * (K // STEP) + first // STEP, n < N, other=0) if SCHEME == INT4 else sums
    if SCHEME != INT4:
        total *= tl.load(scales + n, n < N, other=0)
    tl.store(out + m * N + n, total, (m < M) & (n < N))


def linear(x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, scheme: Scheme) -> torch.Tensor:
    """Returns x @ weight.T: [M, K] to [M, N]. The scales must be float32."""
    (rows, columns), outputs = x.shape, len(codes)
    out = x.new_empty((rows, outputs))
    row_blocks = triton.cdiv(rows, BLOCK_M.value)
    with torch.cuda.device_of(x):
        launch = linear_kernel[lambda config: (triton.cdiv(outputs, config["BLOCK_N"]), row_blocks)]
        launch(x.contiguous(), codes, scales, out, rows, outputs, **layout(scheme, columns))
    return out
