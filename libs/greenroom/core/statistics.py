"""Latency percentiles, and the default ranking of replies."""

import math
import statistics
from collections.abc import Sequence

PERCENTILES = (5, *range(10, 100, 10), 95, 99)


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    """The percentiles that records show, by linear interpolation between the sorted values."""
    cuts = statistics.quantiles(seconds, n=100, method="inclusive") if len(seconds) > 1 else [*seconds] * 99
    return {str(percent): cuts[percent - 1] for percent in PERCENTILES}


def likelihood_reward(text: str, is_finished: bool, mean_log_probability: float) -> float:
    """The `likelihood` reward: mean token probability, plus 2 if the reply ended, 1 if it was cut off, 0 if empty."""
    return (0 if not text.strip() else 2 if is_finished else 1) + math.exp(min(0, mean_log_probability))
