"""Quantizes weights on a GPU: scaling, the clipping search, rounding and packing are fused into one kernel."""

import torch
import triton
import triton.language as tl

from greenroom.kernels import scheme as schemes
from greenroom.kernels.cuda.floats import KINDS, as_storage, autotuned, load, magnitude, nearest, store_scale, to_e4m3
from greenroom.kernels.scheme import Scheme

SPAN = tl.constexpr(float(schemes.SPAN))
FIRST_STEP, STEP_COUNT = tl.constexpr(schemes.STEPS[0]), tl.constexpr(len(schemes.STEPS))
STEP_GAP = tl.constexpr(schemes.STEPS[0] - schemes.STEPS[1])


@autotuned(["K", "FP8"], ({"BLOCK": 1024}, 4), ({"BLOCK": 2048}, 8), ({"BLOCK": 4096}, 8), ({"BLOCK": 8192}, 16))
@triton.jit
def rows_kernel(
    weight,
    codes,
    scales,
    K: tl.constexpr,
    BYTES: tl.constexpr,
    FP8: tl.constexpr,
    KIND: tl.constexpr,
    BLOCK: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)  # a tensor can have more than 2^31 elements
    weight += row * K
    codes += row * BYTES
    tops = tl.zeros([BLOCK], tl.int32)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK)
        tops = tl.maximum(tops, magnitude(load(weight + k, k < K, KIND)))
    top = tl.max(tops, 0).to(tl.float32, bitcast=True)
    # div_rn, because a plain / is approximate on a GPU.
    scale = store_scale(scales + row, tl.math.div_rn(top, 448.0 if FP8 else 127.5), row >= 0, KIND)

    for start in range(0, K, BLOCK):  # the row now comes from cache
        k = start + tl.arange(0, BLOCK)
        ratio = tl.math.div_rn(load(weight + k, k < K, KIND), scale)
        code = to_e4m3(ratio) if FP8 else nearest(ratio, -128.0, 127.0).to(tl.int32) + 128
        tl.store(codes + k, tl.where(k < K, code, 0).to(tl.uint8), k < BYTES)


@autotuned(["GROUP", "SEARCH"], ({"BLOCK": 32}, 8), ({"BLOCK": 16}, 4), ({"BLOCK": 16}, 8))
@triton.jit
def groups_kernel(
    weight, codes, scales, count, GROUP: tl.constexpr, SEARCH: tl.constexpr, KIND: tl.constexpr, BLOCK: tl.constexpr
):
    g = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    values = load(weight + g * GROUP + tl.arange(0, GROUP)[None, :], g < count, KIND)
    top = tl.max(magnitude(values), 1, keep_dims=True).to(tl.float32, bitcast=True)
    if SEARCH:
        integers = nearest(tl.math.div_rn(values, tl.where(top > 0, top, 1.0)) * SPAN, -SPAN, SPAN)
        best, least_error = tl.full([BLOCK, 1], 1.0, tl.float32), tl.full([BLOCK, 1], 2.0**30, tl.float32)
        for i in range(STEP_COUNT):  # unrolled, it takes minutes to compile
            step = (FIRST_STEP - STEP_GAP * i) * 1.0
            residual = integers - nearest(integers * tl.math.div_rn(1.0, step), -8.0, 7.0) * step
            error = tl.sum(residual * residual, 1, keep_dims=True)
            best = tl.where(error < least_error, step, best)
            least_error = tl.minimum(error, least_error)
        scale = tl.math.div_rn(top, SPAN) * best
    else:
        scale = tl.math.div_rn(top, 7.5)
    scale = store_scale(scales + g, scale, g < count, KIND)
    nibbles = nearest(tl.math.div_rn(values, scale), -8.0, 7.0).to(tl.int32) + 8
    low, high = tl.split(tl.reshape(nibbles, [BLOCK, GROUP // 2, 2]))
    tl.store(codes + g * (GROUP // 2) + tl.arange(0, GROUP // 2)[None, :], (low | high << 4).to(tl.uint8), g < count)


def quantize(weight: torch.Tensor, scheme: Scheme) -> tuple[torch.Tensor, torch.Tensor]:
    rows, columns = weight.shape
    codes = weight.new_empty((rows, scheme.row_bytes(columns)), dtype=torch.uint8)
    scales = weight.new_empty((rows, scheme.row_scales(columns)))
    tensors, kind, count = (as_storage(weight), codes, as_storage(scales)), KINDS[weight.dtype], scales.numel()
    with torch.cuda.device_of(weight):
        if scheme.kind == schemes.INT4:
            launch = groups_kernel[lambda config: (triton.cdiv(count, config["BLOCK"]),)]
            launch(*tensors, count, GROUP=scheme.group, SEARCH=scheme.search, KIND=kind)
        else:
            rows_kernel[(rows,)](*tensors, K=columns, BYTES=codes.shape[1], FP8=scheme.kind == schemes.FP8, KIND=kind)
    return codes, scales
