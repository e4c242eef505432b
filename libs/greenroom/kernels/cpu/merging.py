"""Task-vector merging on flat arrays of raw bits. `models` is [models, elements], in the base's dtype."""

import numpy as np
from numba import njit

from greenroom.kernels.cpu.floats import Array, widen

BLOCK = 1024
f32 = np.float32


@njit(nogil=True, cache=True)
def delta_magnitudes(model: Array, base: Array, out: Array) -> None:
    for at in range(len(out)):
        out[at] = abs(widen(model[at]) - widen(base[at]))


@njit(nogil=True, cache=True, error_model="numpy")
def add_deltas(
    base: Array, models: Array, kept: Array, factors: Array, weights: Array, scale: float, out: Array
) -> None:
    """Writes base + scale * sum(factor * delta) over the kept deltas.

    With `weights`, it applies TIES sign election: only deltas with the sign of their sum count (positive on a tie), and
    they are divided by the sum of their weights unless that is zero.
    """
    # For each sign: the sum of its deltas, and of their weights.
    ups, up_weights = np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    downs, down_weights = np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    for first in range(0, len(out), BLOCK):
        start, result = base[first : first + BLOCK], out[first : first + BLOCK]
        for at in range(BLOCK):
            ups[at] = downs[at] = up_weights[at] = down_weights[at] = 0
        for model in range(len(models)):
            tuned, is_kept = models[model, first : first + BLOCK], kept[model, first : first + BLOCK]
            factor, weight = factors[model], weights[model] if len(weights) else f32(0)
            for at in range(len(start)):
                delta = (widen(tuned[at]) - widen(start[at])) * factor * f32(is_kept[at])
                up, down = f32(delta > 0), f32(delta < 0)
                ups[at] += delta * up
                downs[at] += delta * down
                up_weights[at] += weight * up
                down_weights[at] += weight * down
        for at in range(len(start)):
            total, divisor = ups[at] + downs[at], f32(0)
            if len(weights):
                total, divisor = (ups[at], up_weights[at]) if total >= 0 else (downs[at], down_weights[at])
            result[at] = widen(start[at]) + f32(scale) * total / (divisor + f32(divisor == 0))
