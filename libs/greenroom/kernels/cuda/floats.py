"""Float conversions that give the same bits on every GPU and in the interpreter, whose bf16 and fp8 casts are wrong."""

import os
from typing import Any

import torch
import triton
import triton.language as tl

ROUNDER = tl.constexpr(1.5 * 2**23)  # adding and subtracting it rounds half to even; a cast would truncate
KINDS = {torch.bfloat16: "BF16", torch.float16: "F16", torch.float32: "F32"}


def autotuned(key: list[str], *configs: tuple[dict[str, int], int]) -> Any:
    """Autotunes over (constants, warps) pairs. The interpreter cannot time kernels, so it takes the first."""
    choices = [triton.Config(constants, num_warps=warps) for constants, warps in configs]
    return triton.autotune(choices[:1] if os.getenv("TRITON_INTERPRET") == "1" else choices, key)


def as_storage(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the tensor in the form that `load` and `store_scale` expect: contiguous, with bf16 as int16."""
    return tensor.contiguous().view(torch.int16 if tensor.dtype == torch.bfloat16 else tensor.dtype)


@triton.jit
def load(pointers, mask, KIND: tl.constexpr):
    if KIND == "BF16":
        values = (tl.load(pointers, mask, other=0).to(tl.int32) << 16).to(tl.float32, bitcast=True)
    else:
        values = tl.load(pointers, mask, other=0).to(tl.float32)
    return values


@triton.jit
def magnitude(values):
    """Returns bits that sort like the absolute values, with NaN as infinity. tl.max on floats would drop NaN."""
    return tl.minimum(values.to(tl.int32, bitcast=True) & 0x7FFFFFFF, 0x7F800000)


@triton.jit
def store_scale(pointers, scale, mask, KIND: tl.constexpr):
    """Stores a scale in the weights' type, with its epsilon in place of zero, and returns what was stored."""
    if KIND == "BF16":
        bits = scale.to(tl.int32, bitcast=True)
        bits = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        bits = tl.where(bits == 0, 0x3C00, bits)
        tl.store(pointers, bits.to(tl.int16), mask)
        scale = (bits << 16).to(tl.float32, bitcast=True)
    else:
        if KIND == "F16":
            scale = scale.to(tl.float16).to(tl.float32)
        scale = tl.where(scale == 0, 2.0**-10 if KIND == "F16" else 2.0**-23, scale)
        tl.store(pointers, scale, mask)
    return scale


@triton.jit
def nearest(ratio, LOW: tl.constexpr, HIGH: tl.constexpr):
    return (tl.minimum(tl.maximum(ratio, LOW), HIGH) + ROUNDER) - ROUNDER


@triton.jit
def to_e4m3(ratio):
    """Encodes FP8 E4M3 with integer operations, because sm_80 has no FP8 type."""
    size = tl.minimum(tl.abs(ratio), 448.0)
    bits = size.to(tl.int32, bitcast=True)
    normal = ((bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20) - (120 << 3)
    code = tl.where(size >= 2.0**-6, normal, nearest(size * 512.0, 0.0, 8.0).to(tl.int32))
    return code | ((ratio.to(tl.int32, bitcast=True) >> 24) & 0x80)


@triton.jit
def from_e4m3(code):
    # Moving the bits to their fp16 positions gives the value divided by 256, for subnormals too.
    half = (((code & 0x80) << 8) | ((code & 0x7F) << 7)).to(tl.int16).to(tl.float16, bitcast=True)
    return half.to(tl.float32) * 256.0
