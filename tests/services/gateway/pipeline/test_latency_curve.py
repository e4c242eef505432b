import pytest

from greenroom.gateway.pipeline import latency_curve
from greenroom.v1.stress_checker_pb2 import LoadTest
from greenroom.v1.submission_pb2 import Latency

# The mean latencies at 1 to 5 clients of two public Chaiverse submissions, and the throughputs published for them.
PUBLISHED = {0.58: [2.6701, 3.5761, 4.3598, 5.1510, 5.9679], 0.84: [2.1658, 2.9386, 3.6314, 4.3107, 5.0577]}


def points(means):
    return [Latency(batch_size=clients, latency_mean=mean) for clients, mean in enumerate(means, 1)]


@pytest.mark.parametrize("published", PUBLISHED)
def test_the_throughput_matches_published_figures(published):
    assert latency_curve.throughput_at(points(PUBLISHED[published]), 3.7) == published


@pytest.mark.parametrize("means", [[], [1, 2, 3], [4, 5]])
def test_a_curve_that_does_not_cross_the_budget_has_no_throughput(means):
    assert latency_curve.throughput_at(points(means), 3.7) is None


def test_errors_are_counted_end_the_curve_and_give_no_throughput():
    failing = latency_curve.point(
        2, LoadTest(seconds=[4, 6], first_token_seconds=[1, 2], throughput=0.1, errors=["full"])
    )
    assert (failing.requests, failing.errors, failing.latency_mean, failing.latency_p90) == (3, 1, 5, 5.8)
    assert latency_curve.throughput_at([*points([1]), failing], 3.7) is None
    assert latency_curve.next_clients([failing], 100, 64) is None


def test_clients_rise_until_the_budget_or_the_maximum():
    def climb(budget, max_clients):
        found = []
        while clients := latency_curve.next_clients(found, budget, max_clients):
            found.append(Latency(batch_size=clients, latency_mean=clients))
        return [point.batch_size for point in found]

    assert climb(3.7, 64) == [1, 2, 3, 4]
    assert climb(100, 12) == [1, 2, 3, 4, 5, 6, 8, 10, 12]
