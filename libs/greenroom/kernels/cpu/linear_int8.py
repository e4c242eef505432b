"""W8A8 matmul on the CPU, with integer dot-product instructions (VNNI).

Activations have a few outliers, which would make one int8 scale per row so coarse that its error is ten times that of
the weights. So each row is the sum of two int8 terms: a fine one, and a sparse coarse one for the outliers. Rows are
quantized separately, so a result does not depend on the rest of the batch.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from greenroom.kernels.cpu import vectors
from greenroom.kernels.cpu.floats import Array, as_float, largest_magnitude
from greenroom.kernels.cpu.vectors import byte_dot, fma, inner, load, parallel, prefetch, splat, store

f32, i32 = np.float32, np.int32
OUTLIER = 8.0  # times the row's mean magnitude: 6.4 standard deviations of a normal distribution
# A tile's sums fill half of the registers: 16 of AVX-512's, or 8 of AVX2's.
ROWS, PANEL = 8, 32 if vectors.REGISTER == 16 else 8
PREFETCH = 8192 // (4 * PANEL)  # how many words of a panel are prefetched ahead
BLOCK_BYTES = 2**18  # a block of inputs stays in the L2 cache while all panels pass over it
MIN_TILES = 8  # from this many tiles per thread, threads divide the input rows instead of the weights


class Int8Rows(NamedTuple):
    fine: Array  # int32 [rows, words and padding]; a word holds four neighbouring codes
    coarse: Array  # the same shape, with the non-zero words moved to the front
    indices: Array  # the original index of each non-zero coarse word
    counts: Array  # int32 [rows, 3]: the number of non-zero coarse words, then each term's sum of codes * -128
    steps: Array  # float32 [rows, 2]: the fine and the coarse scale


def is_supported() -> bool:
    return vectors.HAS_BYTE_DOT


def pack(codes: Array, scales: Array) -> tuple[Array, Array]:
    """Reorders int8 codes into [panels, words, PANEL], as the kernel reads them, and pads the scales to match."""
    padding = -len(codes) % PANEL
    panels = np.pad(codes.view(i32), ((0, padding), (0, 0))).reshape(-1, PANEL, codes.shape[1] // 4)
    aligned = vectors.aligned((len(panels), panels.shape[2], PANEL), i32)
    aligned[:] = panels.transpose(0, 2, 1)
    return aligned, np.pad(scales.reshape(-1), (0, padding))


@inner
def _sum(codes: Array) -> Any:
    total = i32(0)
    for k in range(len(codes)):
        total = i32(total + codes[k])
    return total


@inner
def _quantize_row(row: Array, m: int, x: Int8Rows) -> None:
    total = f32(1e-30)
    for k in range(len(row)):
        total += abs(row[k])
    top = as_float(np.uint32(largest_magnitude(row.view(np.uint32)))) + f32(1e-30)
    limit = max(min(f32(OUTLIER / len(row)) * total, top), top / f32(250))  # the coarse term's remainder must fit
    fine_step, coarse_step = limit / f32(127), top / f32(127)
    fine, coarse = x.fine[m].view(np.int8), x.coarse[m].view(np.int8)
    for k in range(len(row)):
        large = np.rint(row[k] / coarse_step) if abs(row[k]) > limit else f32(0)
        fine[k], coarse[k] = i32(np.rint((row[k] - large * coarse_step) / fine_step)), i32(large)
    fine[len(row) :] = coarse[len(row) :] = 0
    x.counts[m, 1], x.counts[m, 2] = -128 * _sum(fine), -128 * _sum(coarse)
    x.steps[m, 0], x.steps[m, 1] = fine_step, coarse_step

    count, words, indices = np.uint64(0), x.coarse[m], x.indices[m]
    for k in range((len(row) + 3) // 4):
        if words[k]:
            words[count], indices[count] = words[k], k
            count += np.uint64(1)
    x.counts[m, 0] = count


@inner
def _finish_row(x: Int8Rows, m: int, fine: Any, weights: Array, scales: Array, panel: int, out: Array) -> None:
    coarse, zero = splat(x.counts[m, 2], PANEL), splat(f32(0), PANEL)
    for i in range(x.counts[m, 0]):
        coarse = byte_dot(coarse, load(weights, (panel, x.indices[m, i], 0), PANEL), x.coarse[m, i])
    total = fma(fma(zero, fine, x.steps[m, 0]), coarse, x.steps[m, 1])
    store(out, (m, panel * PANEL), fma(zero, total, load(scales, (panel * PANEL,), PANEL)))


@inner
def _matmul_tile(x: Int8Rows, tile: int, weights: Array, scales: Array, panel: int, out: Array) -> None:
    """Multiplies ROWS inputs by one panel. Weights are stored as q + 128, so each sum starts by cancelling that."""
    m = tile * ROWS
    words, start = x.fine[m:], x.counts[m:, 1]
    a, b, c, d = splat(start[0], PANEL), splat(start[1], PANEL), splat(start[2], PANEL), splat(start[3], PANEL)
    e, f, g, h = splat(start[4], PANEL), splat(start[5], PANEL), splat(start[6], PANEL), splat(start[7], PANEL)
    for k in range(weights.shape[1]):
        for line in range(0, PANEL, 16):
            prefetch(weights, (panel, k + PREFETCH, line))
        w = load(weights, (panel, k, 0), PANEL)
        a, b = byte_dot(a, w, words[0, k]), byte_dot(b, w, words[1, k])
        c, d = byte_dot(c, w, words[2, k]), byte_dot(d, w, words[3, k])
        e, f = byte_dot(e, w, words[4, k]), byte_dot(f, w, words[5, k])
        g, h = byte_dot(g, w, words[6, k]), byte_dot(h, w, words[7, k])
    for row, sums in enumerate((a, b, c, d, e, f, g, h)):
        _finish_row(x, m + row, sums, weights, scales, panel, out)


@inner
def _matmul(
    x: Int8Rows, tiles: tuple[int, int], weights: Array, scales: Array, panels: tuple[int, int], out: Array
) -> None:
    block = max(1, BLOCK_BYTES // (4 * weights.shape[1] * ROWS))
    for first in range(tiles[0], tiles[1], block):
        for panel in range(*panels):
            for tile in range(first, min(tiles[1], first + block)):
                _matmul_tile(x, tile, weights, scales, panel, out)


@inner
def _split(count: int, thread: int, threads: int) -> tuple[int, int]:
    return count * thread // threads, count * (thread + 1) // threads


@parallel
def linear(x: Array, weights: Array, scales: Array, threads: int) -> Array:
    """Returns x @ weight.T for the weights and scales from `pack`. The result includes the padding columns."""
    tiles, words = (len(x) + ROWS - 1) // ROWS, weights.shape[1]
    rows, width = tiles * ROWS, words + -words % 16 | 16  # an odd number of cache lines avoids cache conflicts
    fine, coarse, indices = np.empty((rows, width), i32), np.empty((rows, width), i32), np.empty((rows, width), i32)
    counts, steps, out = np.empty((rows, 3), i32), np.empty((rows, 2), f32), np.empty((rows, len(scales)), f32)
    for m in range(len(x), rows):
        counts[m, 0], steps[m, 0], steps[m, 1] = 0, 0, 0
    for m in prange(len(x)):
        _quantize_row(x[m], np.int64(m), Int8Rows(fine, coarse, indices, counts, steps))
    by_rows = tiles >= MIN_TILES * threads
    for thread in prange(threads):
        tile_range = _split(tiles, np.int64(thread), threads) if by_rows else (0, tiles)
        panel_range = (0, len(weights)) if by_rows else _split(len(weights), np.int64(thread), threads)
        _matmul(Int8Rows(fine, coarse, indices, counts, steps), tile_range, weights, scales, panel_range, out)
    return out[: len(x)]
