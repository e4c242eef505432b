"""A share of replies, with an error that allows for several replies to one probe."""

import collections
import math
from collections.abc import Hashable, Sequence
from statistics import NormalDist
from typing import NamedTuple

Z = NormalDist().inv_cdf(0.975)


class Proportion(NamedTuple):
    value: float
    standard_error: float
    lower: float
    upper: float


def clustered_proportion(outcomes: Sequence[tuple[Hashable, bool]]) -> Proportion:
    """Takes each reply's probe and outcome. Wilson's interval counts what they are worth as independent ones."""
    count, residuals = len(outcomes), collections.defaultdict[Hashable, float](float)
    value = sum(outcome for _, outcome in outcomes) / count
    for probe, outcome in outcomes:
        residuals[probe] += outcome - value
    variance = sum(residual**2 for residual in residuals.values()) / count**2
    worth = min(count, value * (1 - value) / variance) if variance > 1e-15 else len(residuals)
    middle = (value + Z**2 / (2 * worth)) / (1 + Z**2 / worth)
    margin = Z * math.sqrt(value * (1 - value) / worth + (Z / (2 * worth)) ** 2) / (1 + Z**2 / worth)
    return Proportion(value, math.sqrt(variance), max(0, middle - margin), min(1, middle + margin))
