"""One tensor of a merge. It is computed in blocks that stay in the processor's cache."""

from collections.abc import Callable, Sequence

import numpy as np

from greenroom.kernels.cpu import floats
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
        merged = _by_deltas(method, recipe, tensors, blocks, len(result), seed)
    for block in blocks:
        result[block] = floats.narrow(merged(block), dtype)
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


def _by_deltas(
    method: str, recipe: Blend, tensors: list[Values], blocks: list[slice], size: int, seed: Sequence[int]
) -> Values:
    base, weights, options = tensors[0], [i.parameters["weight"] for i in recipe.ingredients[1:]], recipe.parameters

    def thinning(number: int) -> Callable[[slice], Array | float]:
        """What a model's delta is multiplied by."""
        if (density := recipe.ingredients[number].parameters.get("density", 1)) >= 1:
            return lambda _: 1.0
        sizes = np.empty(size, np.float32)
        for block in blocks:
            np.abs(tensors[number](block) - base(block), out=sizes[block])
        if method == "ties":
            kept = methods.largest(sizes, density)
        else:
            kept = np.less(np.random.default_rng([*seed, number]).random(size, np.float32), density)
        left = float((sizes * kept).sum()) if options["rescale"] else 0
        factor = np.float32(sizes.sum() / left if left else 1)
        return lambda block: kept[block] * factor

    factors = [thinning(number) for number in range(1, len(tensors))]
    combine = methods.agreeing if method.endswith("ties") else methods.linear
    normalize = bool(options["normalize"]) and (combine is methods.agreeing or abs(sum(weights)) > 1e-8)

    def merged(block: slice) -> Array:
        start = base(block)
        deltas = [(tensor(block) - start) * factor(block) for tensor, factor in zip(tensors[1:], factors, strict=True)]
        return start + np.float32(options["lambda"]) * combine(deltas, weights, normalize)

    return merged
