"""bf16 and fp16 for Numba, which has neither. Arrays hold raw bits, and their integer type identifies the format."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.extending import intrinsic, overload
from numpy.typing import NDArray

Array = NDArray[Any]


class Format(NamedTuple):
    bits: Any  # the NumPy integer type that holds the bits
    precision: int  # significant bits
    least_exponent: int  # the exponent of the smallest subnormal
    exponent_mask: int


FORMATS = {
    "BF16": Format(np.uint16, 8, -133, 0x7F80),
    "F16": Format(np.int16, 11, -24, 0x7C00),
    "F32": Format(np.uint32, 24, -149, 0x7F800000),
}


def from_float32(values: Array, dtype: str) -> Array:
    """Rounds float32 values to `dtype`, and returns the raw bits."""
    if dtype == "BF16":
        bits = values.view(np.uint32)
        return np.where(np.isnan(values), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    with np.errstate(over="ignore"):
        return values.astype(np.float16).view(np.int16) if dtype == "F16" else values.view(np.uint32)


def to_float32(bits: Array, dtype: str) -> Array:
    if dtype == "BF16":
        return (bits.astype(np.uint32) << 16).view(np.float32)
    return bits.view(np.float16 if dtype == "F16" else np.float32).astype(np.float32)


def _bit_cast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def as_float(_: Any, bits: Any) -> Any:
    return types.float32(types.uint32), _bit_cast


@intrinsic
def as_bits(_: Any, value: Any) -> Any:
    return types.uint32(types.float32), _bit_cast


def widen(bits: Any) -> Any:
    """Converts the raw bits of a finite value to float32. Only compiled code can call it."""
    raise NotImplementedError


def magnitude(bits: Any) -> Any:
    """Clears the sign bit. The results sort like the absolute values, with infinity and NaN largest."""
    raise NotImplementedError


@overload(widen)
def _widen(bits):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambdas'
    if bits == types.uint16:
        return lambda bits: as_float(np.uint32(np.uint32(bits) << 16))
    if bits == types.int16:
        # Sign, exponent and fraction move to their float32 places; the product corrects the exponent's bias.
        return lambda bits: as_float(np.uint32((np.int32(bits) << 13) & 0x8FFFE000)) * np.float32(2.0**112)
    return lambda bits: as_float(bits)


@overload(magnitude)
def _magnitude(bits):  # type: ignore[no-untyped-def]
    if bits == types.uint32:
        return lambda bits: np.uint32(bits & 0x7FFFFFFF)
    if bits == types.int16:
        return lambda bits: np.int16(bits & 0x7FFF)
    return lambda bits: np.uint16(bits & 0x7FFF)


@njit(cache=True, nogil=True)
def largest_magnitude(bits: Array) -> Any:
    top = magnitude(bits[0])
    for i in range(len(bits)):
        top = max(top, magnitude(bits[i]))
    return top


@njit(cache=True, nogil=True)
def round_scale(value: float, precision: int, least_exponent: int) -> Any:
    """Rounds a scale to a narrower float format, ties to even. Zero becomes the format's epsilon."""
    exponent: Any = max(np.int64(as_bits(value) >> 23) - 126 - precision, least_exponent)
    rounder = np.int64((exponent + 52 + 1023) << 52).view(np.float64)  # a float64 whose last bit is one step
    rounded = np.float32((np.float64(value) + rounder) - rounder)
    return rounded if rounded else as_float(np.uint32((128 - precision) << 23))


def all_finite(bits: Array, dtype: str) -> bool:
    return bits.size == 0 or bool(largest_magnitude(bits.reshape(-1)) < FORMATS[dtype].exponent_mask)


@njit(cache=True, nogil=True, _nrt=False)
def largest(values: Array) -> Any:
    """Returns the largest float32, or about -3e38 for none. It compares integers, since only that vectorises."""
    top = np.int32(-0x7F000000)
    for i in range(len(values)):
        bits = np.int32(as_bits(values[i]))
        top = max(top, np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF)))
    return as_float(np.uint32(top ^ (top >> 31 & 0x7FFFFFFF)))


@njit(cache=True, nogil=True, fastmath={"contract"}, forceinline=True)
def exp(x: Any) -> Any:
    """Computes e**x within 3e-7, in a form that vectorises. x is clamped to ±60, so products are never subnormal."""
    f32 = np.float32
    x = f32(-60) if x < f32(-60) else f32(60) if x > f32(60) else x
    shifted = x * f32(1.442695041) + f32(1.5 * 2**23)  # its low bits are the nearest whole number
    whole = shifted - f32(1.5 * 2**23)
    r = x - whole * f32(0.693359375) + whole * f32(2.12194440e-4)  # ln 2 in two parts, the first exact
    series = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    return (f32(1) + r * (f32(1) + r * (f32(0.5) + r * series))) * as_float(np.uint32((as_bits(shifted) + 127) << 23))


@njit(cache=True, nogil=True, error_model="numpy", forceinline=True)
def tanh(x: Any) -> Any:
    return np.float32(1) - np.float32(2) / (exp(x + x) + np.float32(1))
