"""The NumPy parts of the merge methods, on flat float32 arrays. `kernels.cpu.merging` has the compiled parts."""

import functools
from collections.abc import Sequence

import numpy as np

from greenroom.kernels.cpu.floats import Array

SAMPLE, MARGIN = 8192, 0.02  # the margin is over three standard errors of a sampled quantile
COLLINEAR = 0.9995  # above this cosine, SLERP falls back to linear interpolation


def linear(tensors: Sequence[Array], weights: Sequence[float], normalize: bool) -> Array:
    total = sum(weights) if normalize else 1
    parts = (tensor * np.float32(weight / total) for tensor, weight in zip(tensors, weights, strict=True))
    return functools.reduce(np.add, parts)


def slerp_weights(cosine: float, t: float) -> list[float]:
    """Returns the weights of the linear merge that equals SLERP at `t`."""
    if abs(cosine) > COLLINEAR:
        return [1 - t, t]
    angle = np.arccos(cosine)
    return [float(np.sin(fraction * angle) / np.sin(angle)) for fraction in (1 - t, t)]


def largest(magnitudes: Array, density: float) -> Array:
    """Returns a mask of the largest `density` fraction of the magnitudes. Ties go to the lower index.

    A sample gives the approximate threshold, so only the few values near it have to be sorted.
    """
    count, sample = int(density * len(magnitudes)), np.sort(magnitudes[:: len(magnitudes) // SAMPLE | 1])
    low, high = (sample[int(np.clip(1 - density + side, 0, 1) * (len(sample) - 1))] for side in (-MARGIN, MARGIN))
    kept: Array = magnitudes > high
    uncertain = np.flatnonzero((magnitudes >= low) ^ kept)
    if not 0 <= (missing := count - np.count_nonzero(kept)) <= len(uncertain):  # the sample was not representative
        return _top_mask(magnitudes, count)
    kept[uncertain] = _top_mask(magnitudes[uncertain], int(missing))
    return kept


def _top_mask(magnitudes: Array, count: int) -> Array:
    if not count:
        return np.zeros(len(magnitudes), bool)
    top = np.sort(magnitudes)[len(magnitudes) - count :]
    kept: Array = magnitudes > top[0]
    kept[np.flatnonzero(magnitudes == top[0])[: np.count_nonzero(top == top[0])]] = True
    return kept
