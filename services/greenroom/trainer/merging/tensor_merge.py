"""One tensor of a merge. It is computed in blocks that stay in the processor's cache."""

from collections.abc import Callable, Sequence

import numpy as np

from greenroom.kernels.cpu import floats
from greenroom.kernels.cpu import merging as kernels
from greenroom.kernels.cpu.floats import Array
from greenroom.trainer.merging import methods
from greenroom.trainer.merging.plan import Blend

BLOCK = 2**16
Values = Callable[[slice], Array]
"""Gives a stretch of a flat tensor, in float32."""


def blend(method: str, recipe: Blend, stored: Sequence[Array], dtype: str, seed: Sequence[int]) -> Array:
    """Takes the ingredients, and gives the result, as raw bits."""
    tensors = [_values(bits.reshape(-1), i.tensor.dtype) for bits, i in zip(stored, recipe.ingredients, strict=True)]
    result = np.empty(stored[0].size, floats.FORMATS[dtype].bits)
    blocks = [slice(start, start + BLOCK) for start in range(0, len(result), BLOCK)]
    if len(tensors) == 1 and method != "linear":
        merged = tensors[0]
    elif method in ("linear", "slerp"):
        merged = _weighted(method, recipe, tensors, blocks)
    else:
        merged = _by_deltas(method, recipe, [bits.reshape(-1) for bits in stored], seed).__getitem__
    for block in blocks:
        result[block] = floats.from_float32(merged(block), dtype)
    return result


def _values(bits: Array, dtype: str) -> Values:
    return lambda block: floats.to_float32(bits[block], dtype)


def _weighted(method: str, recipe: Blend, tensors: list[Values], blocks: list[slice]) -> Values:
    if method == "slerp":
        pairs = (np.stack([tensor(block) for tensor in tensors]) for block in blocks)
        products = sum((np.einsum("ik,jk->ij", pair, pair).astype(float) for pair in pairs), np.zeros((2, 2)))
        weights = methods.slerp_weights(
            products[0, 1] / (np.sqrt(products.diagonal().prod()) or 1), recipe.parameters["t"]
        )
    else:
        weights = [ingredient.parameters["weight"] for ingredient in recipe.ingredients]
    normalize = bool(recipe.parameters.get("normalize"))
    return lambda block: methods.linear([tensor(block) for tensor in tensors], weights, normalize)


def _by_deltas(method: str, recipe: Blend, stored: list[Array], seed: Sequence[int]) -> Array:
    if len({ingredient.tensor.dtype for ingredient in recipe.ingredients}) > 1:
        pairs = zip(stored, recipe.ingredients, strict=True)
        stored = [floats.to_float32(bits, own.tensor.dtype).view(np.uint32) for bits, own in pairs]
    base, models, options = stored[0], np.stack(stored[1:]), recipe.parameters
    weights = np.array([ingredient.parameters["weight"] for ingredient in recipe.ingredients[1:]], np.float32)
    kept, factors, sizes = np.ones(models.shape, bool), weights.copy(), np.empty(len(base), np.float32)
    for number, ingredient in enumerate(recipe.ingredients[1:]):
        if (density := ingredient.parameters.get("density", 1)) < 1:
            kernels.delta_magnitudes(models[number], base, sizes)
            if method == "ties":
                kept[number] = methods.largest(sizes, density)
            else:
                kept[number] = np.random.default_rng([*seed, number]).random(len(base), np.float32) < density
            if options["rescale"] and (left := (sizes * kept[number]).sum()):
                factors[number] *= sizes.sum() / left
    scale, normalize = options["lambda"], bool(options["normalize"])
    if method.endswith("ties"):
        divisors = weights * normalize
    else:
        divisors, scale = weights[:0], scale / (float(weights.sum()) if normalize and weights.sum() else 1)
    result = sizes  # whose memory is free by now
    kernels.add_deltas(base, models, kept, factors, divisors, scale, result)
    return result
