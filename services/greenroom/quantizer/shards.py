"""Produces the bytes of a quantized shard from blocks of rows, which other threads convert ahead of time."""

import collections
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future

import numpy as np

from greenroom.formats.profiles import Profile
from greenroom.formats.tensor_reader import TensorReader, allocate, check_finite
from greenroom.formats.tensors import ITEM_BYTES, Tensor, header
from greenroom.kernels.cpu import quantize as cpu
from greenroom.kernels.cpu.floats import Array

CPU_BLOCK_BYTES, GPU_BLOCK_BYTES = 2 * 2**20, 16 * 2**20
BLOCKS_AHEAD = 4

Block = tuple[Array, Array | None]
"""Codes and scales; or unchanged rows and None, for a tensor that is not quantized."""


class Converter:
    """Reads blocks of rows, and quantizes them by rounding to nearest."""

    def __init__(self, reader: TensorReader, profile: Profile, device: str) -> None:
        self._reader, self._profile = reader, profile
        self._allocate, self._quantize, self._block_bytes = allocate, cpu.quantize, CPU_BLOCK_BYTES
        if device != "cpu" and profile.scheme:
            from greenroom.quantizer import gpu

            self._allocate, self._quantize, self._block_bytes = gpu.allocate, gpu.quantize, GPU_BLOCK_BYTES

    def blocks(self, tensor: Tensor) -> list[range]:
        step = max(1, self._block_bytes * tensor.rows // max(1, tensor.size))
        return [range(start, min(start + step, tensor.rows)) for start in range(0, tensor.rows, step)]

    def convert(self, tensor: Tensor, rows: range) -> Block:
        data, scales = self._reader.rows(tensor, rows, self._allocate), None
        if self._profile.scheme and self._profile.quantizes(tensor):
            data, scales = self._quantize(data, tensor.dtype, self._profile.scheme)
        check_finite(tensor, data if scales is None else scales)  # a non-finite weight gives a non-finite scale
        return data, scales


def shard_chunks(
    tensors: list[Tensor], profile: Profile, converter: Converter, pool: Executor, on_tensor: Callable[[int], None]
) -> Iterator[Array]:
    """Yields the file's bytes in order. `on_tensor` is called with the size of each finished source tensor."""
    outputs = [output for tensor in tensors for output in profile.outputs(tensor)]
    # Readers mmap tensors, so each must be aligned. Sizes that 8 does not divide go last, widest dtype first.
    unaligned = sorted((output for output in outputs if output.size % 8), key=lambda output: -ITEM_BYTES[output.dtype])
    yield np.frombuffer(header([*(output for output in outputs if output.size % 8 == 0), *unaligned]), np.uint8)
    deferred: dict[str, list[Array]] = {output.name: [] for output in unaligned}
    blocks = _convert_ahead(tensors, converter, pool)
    for tensor in tensors:
        for output, chunk in _chunks(tensor, profile, (next(blocks) for _ in converter.blocks(tensor))):
            if output.name in deferred:
                deferred[output.name].append(chunk)
            else:
                yield chunk
        on_tensor(tensor.size)
    yield from (chunk for chunks in deferred.values() for chunk in chunks)


def _chunks(tensor: Tensor, profile: Profile, blocks: Iterator[Block]) -> Iterator[tuple[Tensor, Array]]:
    first, *rest = profile.outputs(tensor)
    scales = []
    for data, block_scales in blocks:
        yield first, data
        scales += [] if block_scales is None else [block_scales]
    if rest:
        yield from zip(rest, (np.concatenate(scales), np.array(tensor.shape, np.int64)), strict=False)


def _convert_ahead(tensors: list[Tensor], converter: Converter, pool: Executor) -> Iterator[Block]:
    ahead: collections.deque[Future[Block]] = collections.deque()
    for tensor in tensors:
        for rows in converter.blocks(tensor):
            ahead.append(pool.submit(converter.convert, tensor, rows))
            if len(ahead) > BLOCKS_AHEAD:
                yield ahead.popleft().result()
    while ahead:
        yield ahead.popleft().result()
