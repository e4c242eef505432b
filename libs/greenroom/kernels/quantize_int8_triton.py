"""`reference.quantize_int8` as one Triton kernel. Tested under the interpreter; it has not run on a GPU."""

import torch
import triton
import triton.language as tl

ROUNDER = tl.constexpr(1.5 * 2**23)  # adding and subtracting it rounds half to even; a cast would truncate
KINDS = {torch.bfloat16: "BF16", torch.float16: "F16", torch.float32: "F32"}
MAX_BLOCK = 4096


@triton.jit
def _load(pointers, mask, KIND: tl.constexpr):  # type: ignore[no-untyped-def]
    if KIND == "BF16":  # read as int16: the interpreter's bf16 is wrong, and the shift is all that a cast does
        return (tl.load(pointers, mask, other=0).to(tl.int32) << 16).to(tl.float32, bitcast=True)
    else:  # noqa: RET505  Triton compiles what follows a return
        return tl.load(pointers, mask, other=0).to(tl.float32)


@triton.jit
def _round_to(value, KIND: tl.constexpr):  # type: ignore[no-untyped-def]
    if KIND == "BF16":
        bits = value.to(tl.int32, bitcast=True)
        value = ((bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000).to(tl.float32, bitcast=True)
    if KIND == "F16":
        value = value.to(tl.float16).to(tl.float32)
    return value


@triton.jit
def quantize_int8_kernel(  # type: ignore[no-untyped-def]
    weight, packed, scales, K: tl.constexpr, KIND: tl.constexpr, EPSILON: tl.constexpr, BLOCK: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)  # a tensor can have more than 2^31 elements
    PADDED: tl.constexpr = (K + 3) // 4 * 4
    weight += row * K
    packed += row * PADDED

    # The maximum is taken over the bits, where NaN is largest. tl.max of floats would drop it.
    tops = tl.zeros([BLOCK], tl.int32)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK)
        tops = tl.maximum(tops, _load(weight + k, k < K, KIND).to(tl.int32, bitcast=True) & 0x7FFFFFFF)
    top = tl.minimum(tl.max(tops, 0), 0x7F800000).to(tl.float32, bitcast=True)
    scale = _round_to(tl.math.div_rn(top, 127.5), KIND)  # a plain / is approximate on a GPU
    scale = tl.where(scale == 0, EPSILON, scale)
    tl.store(scales + row, scale)

    for start in range(0, K, BLOCK):  # the row now comes from cache
        k = start + tl.arange(0, BLOCK)
        ratio = tl.math.div_rn(_load(weight + k, k < K, KIND), scale)
        codes = (tl.minimum(tl.maximum(ratio, -128.0), 127.0) + ROUNDER) - ROUNDER
        tl.store(packed + k, tl.where(k < K, codes.to(tl.int32) + 128, 0).to(tl.uint8), k < PADDED)


def constants(columns: int, dtype: torch.dtype) -> dict[str, object]:
    block = min(MAX_BLOCK, max(4, triton.next_power_of_2(columns)))
    return {"K": columns, "KIND": KINDS[dtype], "EPSILON": torch.finfo(dtype).eps, "BLOCK": block}


def quantize_int8(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    rows, columns = weight.shape
    packed = weight.new_empty((rows, columns + -columns % 4), dtype=torch.uint8)
    scales = weight.new_empty((rows, 1), dtype=torch.float32)
    source = weight.contiguous().view(torch.int16 if weight.dtype == torch.bfloat16 else weight.dtype)
    with torch.cuda.device_of(weight):
        quantize_int8_kernel[(rows,)](source, packed, scales, **constants(columns, weight.dtype), num_warps=8)
    return packed.view(torch.int32), scales.to(weight.dtype)
