"""Bradley-Terry ratings by maximum likelihood, with intervals that allow for correlated votes on one conversation.

Models that have met, directly or through others, form a group. The likelihood has a finite maximum only within a
strongly connected component of the graph of wins and ties. A group's core is its component with the most votes, and is
fitted alone. The other models are then placed around it under a weak prior, so they move no rating in the core.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from greenroom.scorer.votes.arrays import Array, Votes

MEAN, SCALE = 1000.0, 400 / math.log(10)
PRIOR_DEVIATION = 400 / SCALE
CONFIDENCE = 0.95
# The variance of one 50-50 vote. It is added for every model, since a few votes can agree by chance and show none.
EXTRA_VARIANCE = 0.25


class Ratings(NamedTuple):
    """Each array has one value for each model."""

    rating: Array
    margin: Array  # half the interval's width; NaN where all votes are on one conversation
    group: Array  # numbered from the largest. Ratings of different groups cannot be compared
    provisional: Array  # outside the core: kept finite by the prior, and left out of the mean
    length_effect: float = 0.0  # the rating points that the largest possible lead in length is worth


def rate(votes: Votes, anchor: int | None = None, control_length: bool = False) -> Ratings:
    """The ratings of a group's core have a mean of 1000, or its `anchor` has that rating."""
    size = len(votes.names)
    group, in_core = _groups_and_cores(votes)
    length_difference = np.nan_to_num(votes.length_difference) * control_length
    inner = in_core[votes.left] & in_core[votes.right]

    # The last parameter is the effect of length. The penalty keeps each core's sum, and unused parameters, at zero.
    same_core = np.pad((group[:, None] == group) & in_core[:, None] & in_core, (0, 1)).astype(float)
    penalty = same_core + np.diag(np.append(~in_core, 1 / PRIOR_DEVIATION**2))
    core, everything = votes.where(inner), np.arange(size + 1)
    strength, hessian, residuals = _maximize(core, length_difference[inner], penalty, np.zeros(size + 1), everything)
    variation, clusters = _gradient_covariance(core, length_difference[inner], residuals)
    inverse = np.linalg.inv(hessian)
    covariance = inverse @ (variation + np.diag(np.append(EXTRA_VARIANCE * in_core, 0))) @ inverse
    centre = np.eye(size + 1) - same_core / np.maximum(1, same_core.sum(1, keepdims=True))
    covariance = centre @ covariance @ centre.T

    if len(outside := np.flatnonzero(~in_core)):
        prior = np.eye(size + 1) / PRIOR_DEVIATION**2
        strength, hessian, _ = _maximize(votes.where(~inner), length_difference[~inner], prior, strength, outside)
        covariance[np.ix_(outside, outside)] = np.linalg.inv(hessian)
    variance = covariance.diagonal()
    if anchor is not None:
        anchored = np.append(group == group[anchor], False)
        variance = variance + anchored * (variance[anchor] - 2 * covariance[anchor])
        strength = strength - anchored * strength[anchor]

    degrees = np.where(in_core, np.maximum(1, clusters - 1), np.inf)
    margin = special.stdtrit(degrees, (1 + CONFIDENCE) / 2) * np.sqrt(np.maximum(0, variance[:size])) * SCALE
    margin[in_core & (clusters == 1) & (core.tally()[0] > 1)] = np.nan
    return Ratings(MEAN + SCALE * strength[:size], margin, group, ~in_core, SCALE * float(strength[size]))


def _groups_and_cores(votes: Votes) -> tuple[Array, Array]:
    """Each model's group, and whether it is in that group's core."""
    size, battles = len(votes.names), votes.tally()[0]
    not_lost = np.zeros((size, size), bool)
    not_lost[votes.left[votes.score > 0], votes.right[votes.score > 0]] = True
    not_lost[votes.right[votes.score < 1], votes.left[votes.score < 1]] = True
    group, component = (connected_components(sparse.csr_array(not_lost), connection=c)[1] for c in ("weak", "strong"))
    # Components rank by their votes and then their size. Names must not decide, so a tie leaves a group without a core.
    within = np.bincount(component[votes.left], component[votes.left] == component[votes.right], component.max() + 1)
    weight = (within * (size + 1) + np.bincount(component))[component]
    in_core = np.zeros(size, bool)
    for members in (group == number for number in range(group.max(initial=-1) + 1)):
        largest = members & (weight == weight[members].max())
        in_core |= largest if largest.sum() > 1 and len(set(component[largest])) == 1 else False
    order = np.argsort(-np.bincount(group, battles), kind="stable")
    return np.argsort(order)[group], in_core


def _maximize(
    votes: Votes, length_difference: Array, penalty: Array, start: Array, free: Array
) -> tuple[Array, Array, Array]:
    """Newton's method on the `free` parameters. Returns all parameters, the Hessian, and each vote's residual."""
    size, strength, uses_length = len(votes.names), start.copy(), length_difference.any()
    pairs = votes.left * size + votes.right

    def by_pair(values: Array) -> Array:
        return np.bincount(pairs, values, size * size).reshape(size, size)

    def by_model(values: Array) -> Array:
        sums = by_pair(values)
        return np.asarray(sums.sum(1) - sums.sum(0))

    for _ in range(200):
        probability = special.expit(strength[votes.left] - strength[votes.right] + strength[size] * length_difference)
        residuals, weights = votes.score - probability, probability * (1 - probability)
        pair_weights = by_pair(weights)
        hessian = np.pad(np.diag((pair_weights + pair_weights.T).sum(1)) - pair_weights - pair_weights.T, (0, 1))
        if uses_length:
            length_row = np.append(by_model(weights * length_difference), weights @ length_difference**2)
            hessian[size] = hessian[:, size] = length_row
        gradient = np.append(by_model(residuals), residuals @ length_difference) - penalty @ strength
        hessian = (hessian + penalty)[np.ix_(free, free)]
        step = np.linalg.solve(hessian, gradient[free])
        if (longest := np.abs(step).max()) < 1e-8:
            break
        strength[free] += step / max(1, longest / 2)  # far from the maximum, a whole step can overshoot
    return strength, hessian, residuals


def _gradient_covariance(votes: Votes, length_difference: Array, residuals: Array) -> tuple[Array, Array]:
    """The gradient's covariance over conversations (for the sandwich estimator), and how many each model has."""
    size, rows = len(votes.names), np.tile(votes.cluster, 2)
    indices, shape = (rows, np.append(votes.left, votes.right)), (rows.max(initial=0) + 1, size)
    clusters = np.bincount(sparse.csr_array((np.ones(len(rows), bool), indices), shape).indices, minlength=size)
    gradients = sparse.csr_array((np.append(residuals, -residuals), indices), shape)
    of_length = np.bincount(votes.cluster, residuals * length_difference, shape[0])
    variation = np.pad((gradients.T @ gradients).toarray(), (0, 1))
    variation[size] = variation[:, size] = np.append(gradients.T @ of_length, of_length @ of_length)
    return variation, clusters
