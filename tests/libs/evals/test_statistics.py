"""Seeded simulations of the intervals."""

import numpy as np
import pytest
from scipy import stats

from greenroom.evals.statistics import Counts, paired_difference, rate_interval


def counts(failing, turns=5):
    return Counts(np.asarray(failing, float), np.full(len(failing), float(turns)))


@pytest.mark.parametrize("scenes", [8, 60])
@pytest.mark.parametrize(("first", "second"), [(0.02, 0), (0.2, 0.05), (0.5, 0.5)])
@pytest.mark.parametrize("whole_scenes_fail", [False, True])
def test_the_interval_covers_the_true_difference(scenes, first, second, whole_scenes_fail):
    random, covered = np.random.default_rng(0), 0

    def draw(rate):
        return counts(5 * (random.random(scenes) < rate) if whole_scenes_fail else random.binomial(5, rate, scenes))

    for _ in range(500):
        difference = paired_difference(draw(first), draw(second), risk=0.05)
        covered += difference.lower <= first - second <= difference.upper
    assert covered / 500 >= 0.92


def test_with_many_scenes_it_is_the_paired_t_interval():
    first, second = np.random.default_rng(0).binomial(5, [[0.3], [0.2]], (2, 5000))
    expected = stats.ttest_rel(first / 5, second / 5).confidence_interval(0.95)
    difference = paired_difference(counts(first), counts(second), risk=0.05)
    assert (difference.lower, difference.upper) == pytest.approx(expected, abs=1e-4)


def test_what_both_models_fail_alike_does_not_widen_the_interval():
    hard = np.tile([0, 4], 30)
    paired = paired_difference(counts(hard + 1), counts(hard), risk=0.05)
    unpaired = paired_difference(counts(hard + 1), counts(hard[::-1]), risk=0.05)
    assert paired.estimate == pytest.approx(unpaired.estimate) and paired.lower > 0 > unpaired.lower


def test_no_failures_in_a_few_scenes_leave_room_for_a_difference():
    few, many = (paired_difference(counts([0] * n), counts([0] * n), risk=0.05) for n in (5, 500))
    assert few.upper > 0.3 and 0 < many.upper < 0.01
    assert paired_difference(counts([5]), counts([0]), risk=0.05)[:3] == (1, -1, 1)


def test_a_check_that_applies_to_no_reply_has_no_difference():
    assert paired_difference(counts([0, 0], turns=0), counts([1, 0]), risk=0.05) is None


def test_the_scenes_said_to_be_needed_would_mostly_tell():
    random = np.random.default_rng(0)

    def compare(scenes):
        return paired_difference(*(counts(random.binomial(5, rate, scenes)) for rate in (0.25, 0.2)), risk=0.01)

    scenes = 100 + compare(100).scenes_needed(0.05)
    assert 0.7 < np.mean([compare(scenes).lower > 0 for _ in range(300)]) < 0.95


def test_the_interval_of_a_rate_is_wilsons_for_single_replies():
    expected = stats.binomtest(12, 80).proportion_ci(method="wilson")
    assert rate_interval(counts([1] * 12 + [0] * 68, turns=1)) == pytest.approx(expected)


def test_one_long_scene_decides_nothing_by_itself():
    total = np.array([120.0] + [2.0] * 20)
    looping, sound = Counts(np.array([120.0] + [0.0] * 20), total), Counts(np.zeros(21), total)
    assert paired_difference(looping, sound, risk=0.05).lower < 0
