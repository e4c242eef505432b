"""The latency curve: its points, which to measure next, and the throughput at a budget."""

import itertools
import statistics
from collections.abc import Sequence

from greenroom.core.statistics import percentiles
from greenroom.v1.stress_checker_pb2 import LoadTest
from greenroom.v1.submission_pb2 import Latency


def point(clients: int, test: LoadTest) -> Latency:
    total, first = percentiles(test.seconds), percentiles(test.first_token_seconds)
    return Latency(
        batch_size=clients,
        throughput=test.throughput,
        latency_mean=statistics.fmean(test.seconds),
        latency_p50=total["50"],
        latency_p90=total["90"],
        requests=len(test.seconds) + len(test.errors),
        errors=len(test.errors),
        first_token_mean=statistics.fmean(test.first_token_seconds),
        first_token_p50=first["50"],
        first_token_p90=first["90"],
    )


def next_clients(curve: Sequence[Latency], budget: float, max_clients: int) -> int | None:
    """A third more clients than last time, and at least one. None after the budget, an error or `max_clients`."""
    if not curve:
        return 1
    last = curve[-1]
    if last.latency_mean >= budget or last.errors or last.batch_size >= max_clients:
        return None
    return min(max_clients, last.batch_size + max(1, last.batch_size // 3))


def throughput_at(curve: Sequence[Latency], budget: float) -> float | None:
    """Interpolates the number of clients at which the mean latency reaches the budget, and divides it by the budget."""
    for low, high in itertools.pairwise(curve):
        if low.latency_mean < budget <= high.latency_mean and not (low.errors or high.errors):
            share = (budget - low.latency_mean) / (high.latency_mean - low.latency_mean)
            return round((low.batch_size + share * (high.batch_size - low.batch_size)) / budget, 2)
    return None
