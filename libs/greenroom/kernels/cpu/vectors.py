"""Explicit SIMD vectors for Numba, for inner loops whose accumulators must stay in registers.

A vector has any number of 32-bit lanes. LLVM splits it over as many registers as the CPU needs. Arrays are indexed by a
tuple, without bounds checks, and their last axis must be contiguous.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, register_model

FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
REGISTER = 16 if "+avx512f" in FEATURES else 8  # lanes
HAS_BYTE_DOT = "+avx512vnni" in FEATURES or "+avxvnni" in FEATURES
HAS_PAIR_DOT = "+avx512bf16" in FEATURES
THREADS: int = config.NUMBA_NUM_THREADS  # passed as an argument, or Numba would cache it as a constant

REORDER = {"reassoc", "contract", "nsz", "arcp"}  # lets sums vectorise, and keeps NaN
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "fastmath": REORDER, "error_model": "numpy"}
serial, parallel = njit(**_OPTIONS), njit(**_OPTIONS, parallel=True)
# For functions that allocate nothing. Threads would otherwise contend for the reference counts of views.
inner = njit(**_OPTIONS, _nrt=False)

I32, F32 = ir.IntType(32), ir.FloatType()
_intrinsic = intrinsic(prefer_literal=True)


def aligned(shape: tuple[int, ...], kind: Any) -> Any:
    """Allocates an uninitialized array of 32-bit words that starts on a cache line."""
    buffer = np.empty(math.prod(shape) + 16, kind)
    return buffer[-buffer.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        self.llvm = ir.VectorType(F32 if element == types.float32 else I32, lanes)
        super().__init__(f"Vector({element}, {lanes})")


register_model(Vector)(lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Returns the address of `array[index]`, given as an intrinsic's first two arguments."""
    (array_type, index_type, *_), (array, index, *_) = signature.args, arguments
    parts = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True)
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
    view = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, view, indices)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _shuffle(builder: Any, first: Any, second: Any, chosen: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(chosen)), list(chosen)))


def _repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return _shuffle(builder, single, single, [0] * lanes)


@_intrinsic
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """Broadcasts a float32 or an int32 to every lane."""
    return Vector(value, lanes.literal_value)(value, lanes), lambda c, b, s, a: _repeat(b, a[0], lanes.literal_value)


@_intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    vector = Vector(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), vector.llvm.as_pointer())
        return builder.load(address, align=4)

    return vector(array, index, lanes), generate


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), vector.llvm.as_pointer())
        builder.store(arguments[2], address, align=4)

    return types.void(array, index, vector), generate


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetches the cache line at `array[index]`. The index may lie past the array's end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))

    return types.void(array, index), generate


def _fma(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{sums.type.count}f32", sums.type, left, right, sums)


def _by_register(builder: Any, instruction: Callable[[Any, Any], Any], sums: Any, vector: Any) -> Any:
    """Applies an instruction one register at a time, because LLVM does not split CPU-specific intrinsics."""
    registers = [range(first, first + REGISTER) for first in range(0, sums.type.count, REGISTER)]
    parts = [instruction(_shuffle(builder, sums, sums, r), _shuffle(builder, vector, vector, r)) for r in registers]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_shuffle(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
    return parts[0]


@_intrinsic
def fma(_: Any, sums: Any, vector: Any, factor: Any) -> Any:
    """Returns sums + vector * factor in float32. The factor is a scalar or a vector; an int32 vector is converted."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, left, right = arguments
        left = builder.sitofp(left, sums.llvm) if vector.element == types.int32 else left
        return _fma(builder, total, left, right if isinstance(factor, Vector) else _repeat(builder, right, sums.lanes))

    return sums(sums, vector, factor), generate


@_intrinsic
def byte_dot(_: Any, sums: Any, vector: Any, word: Any) -> Any:
    """Adds to each lane the dot product of its four unsigned bytes in `vector` with the four signed ones of `word`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name, spread = f"llvm.x86.avx512.vpdpbusd.{32 * REGISTER}", _repeat(builder, arguments[2], REGISTER)
        return _by_register(builder, lambda s, v: _call(builder, name, s.type, s, v, spread), *arguments[:2])

    return sums(sums, vector, types.int32), generate


@_intrinsic
def word_dot(_: Any, sums: Any, vector: Any, word: Any) -> Any:
    """Adds to each lane its product with `word`. A word is a float32, or a uint32 that holds two bf16."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, lanes, scalar = arguments
        if word == types.float32:
            return _fma(builder, total, lanes, _repeat(builder, scalar, sums.lanes))
        if HAS_PAIR_DOT:
            name, spread = "llvm.x86.avx512bf16.dpbf16ps.512", _repeat(builder, scalar, REGISTER)
            return _by_register(builder, lambda s, v: _call(builder, name, s.type, s, v, spread), total, lanes)
        for half, amount in ((builder.shl, 16), (builder.and_, -(2**16))):
            both = (half(side, lanes.type(amount)) for side in (lanes, _repeat(builder, scalar, sums.lanes)))
            total = _fma(builder, total, *(builder.bitcast(side, sums.llvm) for side in both))
        return total

    return sums(sums, vector, word), generate
