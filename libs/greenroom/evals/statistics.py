"""Confidence intervals for rates and for paired differences of rates, with a scene as the unit.

Replies in one scene depend on each other: a model that starts to loop goes on looping. So every error is computed from
the scenes' totals (a cluster-robust error), never from single replies.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from greenroom.core.statistics import wilson_interval

RISK = 0.05
# Added to the scenes that were seen: half of this weight for a scene that only one model fails throughout, and half
# for a scene that only the other does. Without it, no failures in a few scenes would give an interval of zero width.
PRIOR_SCENES = 0.5
POWER = 0.8


class Counts(NamedTuple):
    """For each scene, how many replies fail a check, and to how many it applies."""

    failing: NDArray[np.float64]
    total: NDArray[np.float64]

    @property
    def rate(self) -> float | None:
        return float(self.failing.sum() / total) if (total := self.total.sum()) else None

    @property
    def num_scenes(self) -> int:
        return int(np.count_nonzero(self.total))

    def residuals(self) -> NDArray[np.float64]:
        """Each scene's contribution to the rate's error: how far the rate moves without it (the jackknife).

        So one very long scene cannot decide a verdict by itself.
        """
        others: NDArray[np.float64] = np.maximum(self.total.sum() - self.total, 1)
        return (self.failing - (self.rate or 0) * self.total) / others * (1 - 1 / self.num_scenes)


class Difference(NamedTuple):
    """A difference of two rates with its confidence interval."""

    estimate: float
    lower: float
    upper: float
    scene_variance: float  # of one scene's difference, as observed
    num_scenes: int
    risk: float

    def scenes_needed(self, size: float) -> int:
        """About how many more scenes would show a true difference of this size, four times in five."""
        needed_error = size / (special.ndtri(1 - self.risk / 2) + special.ndtri(POWER))
        # With n scenes, the squared error is about scene_variance / n + PRIOR_SCENES / n².
        root = math.sqrt(self.scene_variance**2 + 4 * PRIOR_SCENES * needed_error**2)
        return max(1, math.ceil((self.scene_variance + root) / (2 * needed_error**2)) - self.num_scenes)


def paired_difference(first: Counts, second: Counts, risk: float) -> Difference | None:
    """The first rate minus the second, on the same scenes. The interval misses the truth with probability `risk`.

    None if either rate is missing.
    """
    if first.rate is None or second.rate is None:
        return None
    estimate, scenes = first.rate - second.rate, min(first.num_scenes, second.num_scenes)
    weight = scenes + PRIOR_SCENES
    centre = estimate * scenes / weight
    observed = float(((first.residuals() - second.residuals()) ** 2).sum()) * scenes**2
    squares = observed + scenes * (estimate - centre) ** 2 + PRIOR_SCENES * (1 + centre**2)
    error = math.sqrt(squares / weight / (weight - 1))
    margin = float(special.stdtrit(scenes - 1, 1 - risk / 2)) * error if scenes > 1 else math.inf
    lower, upper = min(estimate, centre - margin), max(estimate, centre + margin)
    return Difference(estimate, max(-1, lower), min(1, upper), observed / scenes, scenes, risk)


def rate_interval(counts: Counts) -> tuple[float, float]:
    """A 95% Wilson interval of a rate, for as many independent replies as the scenes are worth."""
    rate = counts.rate or 0
    # Few failures say little about how they cluster, so both variances start from one scene that fails as a whole.
    prior = 1 / counts.num_scenes
    variance = float((counts.residuals() ** 2).sum()) + prior**2
    size = min(float(counts.total.sum()), (rate * (1 - rate) + prior) / variance)
    return wilson_interval(rate, size)
