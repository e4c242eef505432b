"""The parts of the methods that NumPy is quick enough for. All take flat float32 arrays."""

import functools
from collections.abc import Sequence

import numpy as np

from greenroom.kernels.cpu.floats import Array

SAMPLE, DOUBT = 8192, 0.02  # over three standard errors of a quantile's place
PARALLEL = 0.9995  # the cosine above which two tensors are blended along a line


def linear(tensors: Sequence[Array], weights: Sequence[float], normalize: bool) -> Array:
    total = sum(weights) if normalize else 1
    parts = (tensor * np.float32(weight / total) for tensor, weight in zip(tensors, weights, strict=True))
    return functools.reduce(np.add, parts)


def slerp_weights(cosine: float, t: float) -> list[float]:
    """Those of a linear merge that goes a share `t` of the way along the arc between two tensors."""
    if abs(cosine) > PARALLEL:
        return [1 - t, t]
    angle = np.arccos(cosine)
    return [float(np.sin(share * angle) / np.sin(angle)) for share in (1 - t, t)]


def largest(sizes: Array, density: float) -> Array:
    """Which of the sizes are in the largest share. Of equal ones, the first are.

    A sample says about where the share ends, so only the few sizes near there have to be ranked.
    """
    count, sample = int(density * len(sizes)), np.sort(sizes[:: len(sizes) // SAMPLE | 1])
    low, high = (sample[int(np.clip(1 - density + side, 0, 1) * (len(sample) - 1))] for side in (-DOUBT, DOUBT))
    kept: Array = sizes > high
    near = np.flatnonzero((sizes >= low) ^ kept)
    if not 0 <= (missing := count - np.count_nonzero(kept)) <= len(near):  # the sample has misled
        return _first_largest(sizes, count)
    kept[near] = _first_largest(sizes[near], int(missing))
    return kept


def _first_largest(sizes: Array, count: int) -> Array:
    if not count:
        return np.zeros(len(sizes), bool)
    top = np.sort(sizes)[len(sizes) - count :]
    kept: Array = sizes > top[0]
    kept[np.flatnonzero(sizes == top[0])[: np.count_nonzero(top == top[0])]] = True
    return kept
