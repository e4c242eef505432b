"""RMSNorm, gated activations and RoPE on the CPU, each fused into one pass over its input."""

import math

import numpy as np
from numba import prange

from greenroom.kernels.cpu.floats import Array, exp
from greenroom.kernels.cpu.vectors import inner, parallel

f32 = np.float32
GELU = f32(2 * math.sqrt(2 / math.pi))  # tanh-approximated GELU is x * sigmoid(GELU * (x + 0.044715 x^3))


@inner
def _rms_norm(x: Array, weight: Array, epsilon: float, out: Array) -> None:
    squares = f32(0)
    for k in range(len(x)):
        squares += x[k] * x[k]
    factor = f32(1 / math.sqrt(squares / len(x) + epsilon))
    for k in range(len(x)):
        out[k] = x[k] * factor * weight[k]


@parallel
def rms_norm(x: Array, weight: Array, epsilon: float) -> Array:
    out = np.empty(x.shape, f32)
    for m in prange(len(x)):
        _rms_norm(x[m], weight, epsilon, out[m])
    return out


@inner
def _gate(gates: Array, values: Array, gelu: bool, out: Array) -> None:
    for k in range(len(out)):
        g = gates[k]
        argument = GELU * (g + f32(0.044715) * g * g * g) if gelu else g
        out[k] = g * values[k] / (f32(1) + exp(-argument))


@parallel
def gated_activation(x: Array, gelu: bool) -> Array:
    width = x.shape[1] // 2
    out = np.empty((len(x), width), f32)
    for m in prange(len(x)):
        _gate(x[m, :width], x[m, width:], gelu, out[m])
    return out


@inner
def _rotate(low: Array, high: Array, cos: Array, sin: Array, factor: float) -> None:
    for d in range(len(cos)):
        low[d], high[d] = factor * (low[d] * cos[d] - high[d] * sin[d]), factor * (high[d] * cos[d] + low[d] * sin[d])


@parallel
def apply_rope(x: Array, cos: Array, sin: Array, factors: Array, norms: Array, epsilon: float) -> None:
    half = cos.shape[1]
    for t in prange(len(x)):
        for h in range(len(factors)):
            head = x[t, h]
            if len(norms):
                _rms_norm(head, norms[h], epsilon, head)
            _rotate(head[:half], head[half:], cos[t], sin[t], factors[h])
