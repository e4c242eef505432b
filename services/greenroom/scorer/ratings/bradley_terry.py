"""Bradley-Terry ratings by maximum likelihood, with intervals that allow for votes on one conversation.

The maximum is finite only among models that can each reach the others by a chain of wins and ties. The set with the
most votes in a group is its core, and is fitted alone. The rest are placed around it, under a weak prior.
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
# The variance of one even vote, which every model is charged: a few votes can agree by chance and show none.
EXTRA_VARIANCE = 0.25


class Ratings(NamedTuple):
    """A value for each model."""

    rating: Array
    margin: Array  # half the interval's width; NaN where all votes are on one conversation
    group: Array  # counted from the largest. Ratings of different groups cannot be compared
    provisional: Array  # held finite by the prior, and left out of the mean
    length_effect: float = 0.0  # what the longest possible lead in length is worth, in points


def rate(votes: Votes, anchor: int | None = None, control_length: bool = False) -> Ratings:
    """The ratings of a group's core have a mean of 1000, or its `anchor` has that rating."""
    size = len(votes.names)
    group, in_core = _structure(votes)
    length_difference = np.nan_to_num(votes.length_difference) * control_length
    inner = in_core[votes.left] & in_core[votes.right]

    # A core's sum is pinned, and the last parameter is the effect of length. Ridges keep unused ones at zero.
    together = np.pad((group[:, None] == group) & in_core[:, None] & in_core, (0, 1)).astype(float)
    penalty = together + np.diag(np.append(~in_core, 1 / PRIOR_DEVIATION**2))
    core, everything = votes.where(inner), np.arange(size + 1)
    strength, curvature, residuals = _maximize(core, length_difference[inner], penalty, np.zeros(size + 1), everything)
    spread, clusters = _spread(core, length_difference[inner], residuals)
    inverse = np.linalg.inv(curvature)
    covariance = inverse @ (spread + np.diag(np.append(EXTRA_VARIANCE * in_core, 0))) @ inverse
    centre = np.eye(size + 1) - together / np.maximum(1, together.sum(1, keepdims=True))
    covariance = centre @ covariance @ centre.T

    if len(outside := np.flatnonzero(~in_core)):
        prior = np.eye(size + 1) / PRIOR_DEVIATION**2
        strength, curvature, _ = _maximize(votes.where(~inner), length_difference[~inner], prior, strength, outside)
        covariance[np.ix_(outside, outside)] = np.linalg.inv(curvature)
    variance = covariance.diagonal()
    if anchor is not None:
        anchored = np.append(group == group[anchor], False)
        variance = variance + anchored * (variance[anchor] - 2 * covariance[anchor])
        strength = strength - anchored * strength[anchor]

    freedom = np.where(in_core, np.maximum(1, clusters - 1), np.inf)
    margin = special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(np.maximum(0, variance[:size])) * SCALE
    margin[in_core & (clusters == 1) & (core.tally()[0] > 1)] = np.nan
    return Ratings(MEAN + SCALE * strength[:size], margin, group, ~in_core, SCALE * float(strength[size]))


def _structure(votes: Votes) -> tuple[Array, Array]:
    """Each model's group, and whether it is in that group's core."""
    size, battles = len(votes.names), votes.tally()[0]
    not_lost = np.zeros((size, size), bool)
    not_lost[votes.left[votes.score > 0], votes.right[votes.score > 0]] = True
    not_lost[votes.right[votes.score < 1], votes.left[votes.score < 1]] = True
    group, circle = (connected_components(sparse.csr_array(not_lost), connection=c)[1] for c in ("weak", "strong"))
    # By the votes within it, and then by members. Names must not decide, so equals leave their group without a core.
    within = np.bincount(circle[votes.left], circle[votes.left] == circle[votes.right], circle.max() + 1)
    weight = (within * (size + 1) + np.bincount(circle))[circle]
    in_core = np.zeros(size, bool)
    for members in (group == number for number in range(group.max(initial=-1) + 1)):
        largest = members & (weight == weight[members].max())
        in_core |= largest if largest.sum() > 1 and len(set(circle[largest])) == 1 else False
    order = np.argsort(-np.bincount(group, battles), kind="stable")
    return np.argsort(order)[group], in_core


def _maximize(
    votes: Votes, length_difference: Array, penalty: Array, start: Array, free: Array
) -> tuple[Array, Array, Array]:
    """Newton's method on the `free` parameters. Returns all of them, the curvature there, and each vote's residual."""
    size, strength, uses_length = len(votes.names), start.copy(), length_difference.any()
    pairs = votes.left * size + votes.right

    def by_pair(values: Array) -> Array:
        return np.bincount(pairs, values, size * size).reshape(size, size)

    def by_model(values: Array) -> Array:
        sums = by_pair(values)
        return np.asarray(sums.sum(1) - sums.sum(0))

    for _ in range(200):
        chance = special.expit(strength[votes.left] - strength[votes.right] + strength[size] * length_difference)
        residuals, weights = votes.score - chance, chance * (1 - chance)
        met = by_pair(weights)
        curvature = np.pad(np.diag((met + met.T).sum(1)) - met - met.T, (0, 1))
        if uses_length:
            curvature[size] = curvature[:, size] = np.append(
                by_model(weights * length_difference), weights @ length_difference**2
            )
        slope = np.append(by_model(residuals), residuals @ length_difference) - penalty @ strength
        curvature = (curvature + penalty)[np.ix_(free, free)]
        step = np.linalg.solve(curvature, slope[free])
        if (longest := np.abs(step).max()) < 1e-8:
            break
        strength[free] += step / max(1, longest / 2)  # far from the maximum, a whole step can overshoot
    return strength, curvature, residuals


def _spread(votes: Votes, length_difference: Array, residuals: Array) -> tuple[Array, Array]:
    """The covariance of the likelihood's slope from one conversation to the next, and each model's conversations."""
    size, rows = len(votes.names), np.tile(votes.cluster, 2)
    places, shape = (rows, np.append(votes.left, votes.right)), (rows.max(initial=0) + 1, size)
    clusters = np.bincount(sparse.csr_array((np.ones(len(rows), bool), places), shape).indices, minlength=size)
    slopes = sparse.csr_array((np.append(residuals, -residuals), places), shape)
    of_length = np.bincount(votes.cluster, residuals * length_difference, shape[0])
    spread = np.pad((slopes.T @ slopes).toarray(), (0, 1))
    spread[size] = spread[:, size] = np.append(slopes.T @ of_length, of_length @ of_length)
    return spread, clusters
