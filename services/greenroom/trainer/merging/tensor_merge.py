"""Merges one tensor, in blocks that fit in the CPU's cache."""

from collections.abc import Callable, Sequence

import numpy as np

from greenroom.kernels.cpu import floats
from greenroom.kernels.cpu import merging as kernels
from greenroom.kernels.cpu.floats import Array
from greenroom.trainer.merging import methods
from greenroom.trainer.merging.plan import TensorPlan

BLOCK = 2**16
Values = Callable[[slice], Array]
"""Returns a slice of a flat tensor as float32."""


def merge_tensor(method: str, plan: TensorPlan, stored: Sequence[Array], dtype: str, seed: Sequence[int]) -> Array:
    """`stored` has the raw bits of each input. Returns the flat result as raw bits of `dtype`."""
    tensors = [_values(bits.reshape(-1), i.tensor.dtype) for bits, i in zip(stored, plan.inputs, strict=True)]
    result = np.empty(stored[0].size, floats.FORMATS[dtype].bits)
    blocks = [slice(start, start + BLOCK) for start in range(0, len(result), BLOCK)]
    if len(tensors) == 1 and method != "linear":
        merged = tensors[0]
    elif method in ("linear", "slerp"):
        merged = _merge_weighted(method, plan, tensors, blocks)
    else:
        merged = _merge_task_vectors(method, plan, [bits.reshape(-1) for bits in stored], seed).__getitem__
    for block in blocks:
        result[block] = floats.from_float32(merged(block), dtype)
    return result


def _values(bits: Array, dtype: str) -> Values:
    return lambda block: floats.to_float32(bits[block], dtype)


def _merge_weighted(method: str, plan: TensorPlan, tensors: list[Values], blocks: list[slice]) -> Values:
    if method == "slerp":
        pairs = (np.stack([tensor(block) for tensor in tensors]) for block in blocks)
        gram = sum((np.einsum("ik,jk->ij", pair, pair).astype(float) for pair in pairs), np.zeros((2, 2)))
        weights = methods.slerp_weights(gram[0, 1] / (np.sqrt(gram.diagonal().prod()) or 1), plan.parameters["t"])
    else:
        weights = [item.parameters["weight"] for item in plan.inputs]
    normalize = bool(plan.parameters.get("normalize"))
    return lambda block: methods.linear([tensor(block) for tensor in tensors], weights, normalize)


def _merge_task_vectors(method: str, plan: TensorPlan, stored: list[Array], seed: Sequence[int]) -> Array:
    if len({item.tensor.dtype for item in plan.inputs}) > 1:
        pairs = zip(stored, plan.inputs, strict=True)
        stored = [floats.to_float32(bits, item.tensor.dtype).view(np.uint32) for bits, item in pairs]
    base, models, options = stored[0], np.stack(stored[1:]), plan.parameters
    weights = np.array([item.parameters["weight"] for item in plan.inputs[1:]], np.float32)
    kept, factors, magnitudes = np.ones(models.shape, bool), weights.copy(), np.empty(len(base), np.float32)
    for number, item in enumerate(plan.inputs[1:]):
        if (density := item.parameters.get("density", 1)) < 1:
            kernels.delta_magnitudes(models[number], base, magnitudes)
            if method == "ties":
                kept[number] = methods.largest(magnitudes, density)
            else:
                kept[number] = np.random.default_rng([*seed, number]).random(len(base), np.float32) < density
            if options["rescale"] and (remaining := (magnitudes * kept[number]).sum()):
                factors[number] *= magnitudes.sum() / remaining
    scale, normalize = options["lambda"], bool(options["normalize"])
    if method.endswith("ties"):
        divisors = weights * normalize
    else:
        divisors, scale = weights[:0], scale / (float(weights.sum()) if normalize and weights.sum() else 1)
    result = magnitudes  # reuses the buffer
    kernels.add_deltas(base, models, kept, factors, divisors, scale, result)
    return result
