"""What each method makes of one tensor. All take flat float32 arrays."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from greenroom.kernels.cpu.floats import Array

PARALLEL = 0.9995  # the cosine above which two tensors are blended along a line


def linear(tensors: Sequence[Array], weights: Sequence[float], normalize: bool) -> Array:
    total = sum(weights) if normalize else 1
    return _sum(tensor * np.float32(weight / total) for tensor, weight in zip(tensors, weights, strict=True))


def slerp_weights(cosine: float, t: float) -> list[float]:
    """Those of a linear merge that goes a share `t` of the way along the arc between two tensors."""
    if abs(cosine) > PARALLEL:
        return [1 - t, t]
    angle = np.arccos(cosine)
    return [float(np.sin(share * angle) / np.sin(angle)) for share in (1 - t, t)]


def largest(sizes: Array, density: float) -> Array:
    """Which of the sizes are in the largest share. Of equal ones, the first are."""
    if (count := int(density * len(sizes))) == 0:
        return np.zeros(len(sizes), bool)
    ordered = np.partition(sizes, len(sizes) - count)[len(sizes) - count :]
    kept: Array = sizes > (least := ordered[0])
    kept[np.flatnonzero(sizes == least)[: np.count_nonzero(ordered == least)]] = True
    return kept


def agreeing(deltas: Sequence[Array], weights: Sequence[float], normalize: bool) -> Array:
    """The sum of the weighted deltas that have the sign of their sum. Zero counts as positive."""
    weighted = [delta * np.float32(weight) for delta, weight in zip(deltas, weights, strict=True)]
    sign = (_sum(weighted) >= 0) * np.float32(2) - np.float32(1)
    agree = [(own * sign > 0).astype(np.float32) for own in weighted]
    result = _sum(own * mask for own, mask in zip(weighted, agree, strict=True))
    if normalize:
        total = _sum(mask * np.float32(weight) for mask, weight in zip(agree, weights, strict=True))
        result /= total + (total == 0)
    return result


def _sum(arrays: Iterable[Array]) -> Array:
    return functools.reduce(np.add, arrays)
