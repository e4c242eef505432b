"""Is one model better than another? A test that stays valid however often it is looked at.

A gambler stakes a share of their wealth on each conversation, at odds that are fair if the win ratio is m. If it is,
the chance that their wealth ever reaches 1 / risk is at most the risk (Ville's inequality). The ratios at which it has
not are the interval. The wealth is spread over several stakes and both directions, so no effect size is assumed.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from greenroom.scorer.votes.arrays import Array, Votes

ALPHA = 0.05
BET_SIZES = np.array([0.02, 0.05, 0.1, 0.2, 0.4, 0.8])  # 0.1 grows fastest on a ratio of 55%, and 0.8 on one of 90%
BET_WEIGHTS = np.array([0.1, 0.2, 0.3, 0.2, 0.1, 0.1])
MOST_BATTLES = 10**6


class Evidence(NamedTuple):
    """One observation for each conversation, its mean score, as the different values and how often each came."""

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
        if self._lead(0.5, alpha) >= 0:
            return "better"
        return "worse" if self._reversed()._lead(0.5, alpha) >= 0 else "undecided"

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        return self._lower(alpha), 1 - self._reversed()._lower(alpha)

    def growth_needed(self, alpha: float = ALPHA) -> float | None:
        """How many times as much of the same evidence would decide. None if no likely amount would."""
        ahead, most = self if self.win_ratio > 0.5 else self._reversed(), MOST_BATTLES / self.counts.sum()

        def lead(times: float) -> float:
            return Evidence(ahead.values, ahead.counts * times)._lead(0.5, alpha)

        return None if lead(most) < 0 else 1.0 if lead(1) >= 0 else float(optimize.brentq(lead, 1, most))

    def _reversed(self) -> "Evidence":
        return Evidence(1 - self.values, self.counts)

    def _lead(self, ratio: float, alpha: float) -> float:
        """The logarithm of the wealth from betting on more than `ratio`, less that of its goal."""
        growth = np.log1p(BET_SIZES[:, None] * (self.values / ratio - 1)) @ self.counts
        return float(special.logsumexp(growth, b=BET_WEIGHTS / 2) + np.log(alpha))

    def _lower(self, alpha: float) -> float:
        least = 1e-6
        return 0.0 if self._lead(least, alpha) < 0 else float(optimize.brentq(self._lead, least, 1, args=(alpha,)))
