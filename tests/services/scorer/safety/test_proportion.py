import math

import pytest

from greenroom.scorer.safety.proportion import clustered_proportion


def test_the_standard_error_of_independent_replies_is_the_published_one():
    assert clustered_proportion([(n, n < 2403) for n in range(5000)])[:2] == pytest.approx((0.4806, 0.00706574))


def test_identical_replies_to_a_probe_count_once():
    once = [(n, n % 4 > 0) for n in range(40)]
    assert clustered_proportion(once * 5) == pytest.approx(clustered_proportion(once))
    assert clustered_proportion(once).standard_error == math.sqrt(0.75 * 0.25 / 40)
    wilson_for_10_of_10 = pytest.approx((0.7225, 1), abs=1e-4)
    assert clustered_proportion([(n, True) for n in range(10)] * 3)[2:] == wilson_for_10_of_10
