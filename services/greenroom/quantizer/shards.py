"""The bytes of a quantized shard, made from blocks of rows that are converted ahead on other threads."""

import collections
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future

import numpy as np

from greenroom.formats.profiles import Profile
from greenroom.formats.reading import TensorReader, allocate, check_finite
from greenroom.formats.tensors import ITEM_BYTES, Tensor, header
from greenroom.kernels.cpu import quantize as cpu
from greenroom.kernels.cpu.floats import Array

CPU_BLOCK_BYTES, GPU_BLOCK_BYTES = 2 * 2**20, 16 * 2**20
BLOCKS_AHEAD = 4

Block = tuple[Array, Array | None]
"""Codes and scales, or the rows as they are."""


class Converter:
    """Reads and quantizes one block of rows."""

    def __init__(self, reading: TensorReader, profile: Profile, device: str) -> None:
        self._reading, self._profile = reading, profile
        self._allocate, self._quantize, self._block_bytes = allocate, cpu.quantize, CPU_BLOCK_BYTES
        if device != "cpu" and profile.scheme:
            from greenroom.quantizer import gpu

            self._allocate, self._quantize, self._block_bytes = gpu.allocate, gpu.quantize, GPU_BLOCK_BYTES

    def blocks(self, tensor: Tensor) -> list[range]:
        step = max(1, self._block_bytes * tensor.rows // max(1, tensor.size))
        return [range(start, min(start + step, tensor.rows)) for start in range(0, tensor.rows, step)]

    def convert(self, tensor: Tensor, rows: range) -> Block:
        data, scales = self._reading.rows(tensor, rows, self._allocate), None
        if self._profile.scheme and self._profile.quantizes(tensor):
            data, scales = self._quantize(data, tensor.dtype, self._profile.scheme)
        check_finite(tensor, data if scales is None else scales)  # a bad weight spoils its scale
        return data, scales


def shard(
    tensors: list[Tensor], profile: Profile, converter: Converter, pool: Executor, advance: Callable[[int], None]
) -> Iterator[Array]:
    """The pieces of the file, in order. `advance` gets the size of each source tensor that is done."""
    outputs = [output for tensor in tensors for output in profile.outputs(tensor)]
    # Readers map tensors in place, so each must be aligned. Those of an odd size go last, widest type first.
    odd = sorted((output for output in outputs if output.size % 8), key=lambda output: -ITEM_BYTES[output.dtype])
    yield np.frombuffer(header([*(output for output in outputs if output.size % 8 == 0), *odd]), np.uint8)
    held: dict[str, list[Array]] = {output.name: [] for output in odd}
    blocks = _converted(tensors, converter, pool)
    for tensor in tensors:
        for output, piece in _pieces(tensor, profile, (next(blocks) for _ in converter.blocks(tensor))):
            if output.name in held:
                held[output.name].append(piece)
            else:
                yield piece
        advance(tensor.size)
    yield from (piece for pieces in held.values() for piece in pieces)


def _pieces(tensor: Tensor, profile: Profile, blocks: Iterator[Block]) -> Iterator[tuple[Tensor, Array]]:
    first, *rest = profile.outputs(tensor)
    scales = []
    for data, block_scales in blocks:
        yield first, data
        scales += [] if block_scales is None else [block_scales]
    if rest:
        yield from zip(rest, (np.concatenate(scales), np.array(tensor.shape, np.int64)), strict=False)


def _converted(tensors: list[Tensor], converter: Converter, pool: Executor) -> Iterator[Block]:
    ahead: collections.deque[Future[Block]] = collections.deque()
    for tensor in tensors:
        for rows in converter.blocks(tensor):
            ahead.append(pool.submit(converter.convert, tensor, rows))
            if len(ahead) > BLOCKS_AHEAD:
                yield ahead.popleft().result()
    while ahead:
        yield ahead.popleft().result()
