"""Latency percentiles, the interval of a proportion, and the default ranking of replies."""

import math
import statistics
from collections.abc import Sequence

PERCENTILES = (5, *range(10, 100, 10), 95, 99)


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    """The percentiles that records show, by linear interpolation between the sorted values."""
    cuts = statistics.quantiles(seconds, n=100, method="inclusive") if len(seconds) > 1 else [*seconds] * 99
    return {str(percent): cuts[percent - 1] for percent in PERCENTILES}


def wilson_interval(share: float, size: float) -> tuple[float, float]:
    """The 95% Wilson interval of a proportion. `size` is the effective sample size, so it need not be whole."""
    z = statistics.NormalDist().inv_cdf(0.975)
    middle = (share + z**2 / (2 * size)) / (1 + z**2 / size)
    margin = z * math.sqrt(share * (1 - share) / size + (z / (2 * size)) ** 2) / (1 + z**2 / size)
    return max(0, middle - margin), min(1, middle + margin)


def likelihood_reward(text: str, is_finished: bool, mean_log_probability: float) -> float:
    """The `likelihood` reward: mean token probability, plus 2 if the reply ended, 1 if it was cut off, 0 if empty."""
    return (0 if not text.strip() else 2 if is_finished else 1) + math.exp(min(0, mean_log_probability))
