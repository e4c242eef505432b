"""A proportion with a 95% interval that allows for correlated replies to the same probe."""

import collections
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from greenroom.core.statistics import wilson_interval


class Proportion(NamedTuple):
    value: float
    standard_error: float
    lower: float
    upper: float


def clustered_proportion(outcomes: Sequence[tuple[Hashable, bool]]) -> Proportion:
    """Takes each reply's probe and outcome. The interval is Wilson's, at the effective sample size `n`."""
    count, residuals = len(outcomes), collections.defaultdict[Hashable, float](float)
    value = sum(outcome for _, outcome in outcomes) / count
    for probe, outcome in outcomes:
        residuals[probe] += outcome - value
    variance = sum(residual**2 for residual in residuals.values()) / count**2
    n = min(count, value * (1 - value) / variance) if variance > 1e-15 else len(residuals)
    return Proportion(value, math.sqrt(variance), *wilson_interval(value, n))
