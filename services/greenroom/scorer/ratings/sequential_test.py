"""A sequential test of whether one model beats another. It stays valid even if it is checked after every vote.

It is a test by betting: a fraction of some wealth is bet on each conversation, at odds that are fair if the win ratio
is m. If it is, the chance that the wealth ever reaches 1 / alpha is at most alpha (Ville's inequality). The values of
m at which it has not form the interval. Several bet sizes and both directions are mixed, so no effect size is assumed.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from greenroom.scorer.votes.arrays import Array, Votes

ALPHA = 0.05
BET_SIZES = np.array([0.02, 0.05, 0.1, 0.2, 0.4, 0.8])  # 0.1 grows fastest on a ratio of 55%, and 0.8 on one of 90%
BET_WEIGHTS = np.array([0.1, 0.2, 0.3, 0.2, 0.1, 0.1])
MAX_BATTLES = 10**6


class Evidence(NamedTuple):
    """A histogram of the conversations' mean scores. Each conversation counts as one observation."""

    values: Array
    counts: Array

    @classmethod
    def of(cls, votes: Votes) -> "Evidence":
        _, cluster, sizes = np.unique(votes.cluster, return_inverse=True, return_counts=True)
        return cls(*np.unique(np.bincount(cluster, votes.score) / sizes, return_counts=True))

    @property
    def win_ratio(self) -> float:
        return float(np.average(self.values, weights=self.counts))

    def verdict(self, alpha: float = ALPHA) -> str:
        if self._excess(0.5, alpha) >= 0:
            return "better"
        return "worse" if self._reversed()._excess(0.5, alpha) >= 0 else "undecided"

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        return self._lower(alpha), 1 - self._reversed()._lower(alpha)

    def growth_needed(self, alpha: float = ALPHA) -> float | None:
        """The multiple of this evidence that would give a verdict. None if no realistic amount would."""
        ahead, limit = self if self.win_ratio > 0.5 else self._reversed(), MAX_BATTLES / self.counts.sum()

        def excess(times: float) -> float:
            return Evidence(ahead.values, ahead.counts * times)._excess(0.5, alpha)

        return None if excess(limit) < 0 else 1.0 if excess(1) >= 0 else float(optimize.brentq(excess, 1, limit))

    def _reversed(self) -> "Evidence":
        return Evidence(1 - self.values, self.counts)

    def _excess(self, ratio: float, alpha: float) -> float:
        """log(wealth * alpha) after betting that the win ratio is above `ratio`. From 0 up, `ratio` is rejected."""
        growth = np.log1p(BET_SIZES[:, None] * (self.values / ratio - 1)) @ self.counts
        return float(special.logsumexp(growth, b=BET_WEIGHTS / 2) + np.log(alpha))

    def _lower(self, alpha: float) -> float:
        low = 1e-6
        return 0.0 if self._excess(low, alpha) < 0 else float(optimize.brentq(self._excess, low, 1, args=(alpha,)))
