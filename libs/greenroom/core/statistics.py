"""Percentiles, as records give them."""

import statistics
from collections.abc import Sequence

PERCENTILES = (5, *range(10, 100, 10), 95, 99)


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    """By linear interpolation between the sorted values."""
    cuts = statistics.quantiles(seconds, n=100, method="inclusive") if len(seconds) > 1 else [*seconds] * 99
    return {str(percent): cuts[percent - 1] for percent in PERCENTILES}
