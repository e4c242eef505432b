import numpy as np
import pytest

from greenroom.scorer.ratings import reports
from greenroom.scorer.ratings.retirement import underperformers
from greenroom.scorer.ratings.sequential_test import BET_SIZES, BET_WEIGHTS, Evidence
from greenroom.scorer.votes.arrays import Row, Votes, VotesBuilder
from greenroom.v1.arena_pb2 import Battle


def duel(scores, votes_each=1):
    count = len(scores)
    return Votes(
        ["a", "b"], np.zeros(count, int), np.ones(count, int), scores, np.arange(count) // votes_each, np.zeros(count)
    )


def first_verdict(observations):
    """The number of observations at the first verdict, computed independently and checked against `Evidence`."""
    growth = [np.log1p(BET_SIZES[:, None] * (2 * side - 1)).cumsum(1) for side in (observations, 1 - observations)]
    decided = np.flatnonzero(np.maximum(*(BET_WEIGHTS / 2 @ np.exp(np.minimum(g, 99)) for g in growth)) >= 20)
    end = decided[0] + 1 if len(decided) else len(observations)
    assert (Evidence.of(duel(observations[:end])).verdict() != "undecided") == bool(len(decided))
    assert Evidence.of(duel(observations[: end - 1])).verdict() == "undecided"
    return end if len(decided) else None


@pytest.mark.parametrize("votes_each", [1, 5])
def test_equal_models_seldom_get_a_verdict_however_often_one_looks(votes_each):
    draw, false_verdicts = np.random.default_rng(0), 0
    for _ in range(500):
        scores = (draw.random((8000 // votes_each, votes_each)) < draw.beta(0.5, 0.5, (8000 // votes_each, 1))) * 1.0
        false_verdicts += first_verdict(scores.mean(1)) is not None
    assert 0 < false_verdicts <= 0.05 * 500
    assert Evidence.of(duel(scores.ravel(), votes_each)).counts.sum() == len(scores)  # one for each conversation


def test_a_model_that_wins_45_percent_is_retired_in_under_1000_battles():
    draw, battles = np.random.default_rng(0), []
    for _ in range(200):
        scores = (draw.random(8000) < 0.45) * 1.0
        battles.append(first_verdict(scores))
        votes = duel(scores[: battles[-1]])
        retired = underperformers(votes, reports.leaderboard(votes), {"a", "b"}, keep=1, min_battles=0)
        assert len(retired) == 1
        battles[-1] = battles[-1] if retired[0].first == "a" else 8000
    assert np.median(battles) < 1000


def test_many_votes_on_few_conversations_decide_nothing():
    scores = np.repeat([1.0, 1, 1, 0], 500)
    assert reports.comparison(duel(scores), "a", "b", []).verdict == "better"
    clustered = reports.comparison(duel(scores, 500), "a", "b", [])
    assert (clustered.verdict, clustered.num_conversations, clustered.win_ratio) == ("undecided", 4, 0.75)


def test_a_comparison_is_symmetric_and_says_how_many_more_battles_it_needs():
    scores = np.tile([1.0] * 11 + [0.0] * 9, 10)
    ab, ba = (reports.comparison(duel(scores), *pair, []) for pair in ("ab", "ba"))
    assert (ab.win_ratio, ab.lower, ab.upper) == pytest.approx((0.55, 1 - ba.upper, 1 - ba.lower))
    assert ab.lower < 0.5 < ab.upper and ab.battles_needed == ba.battles_needed
    rounds = (200 + ab.battles_needed) // 20
    short, enough = (reports.comparison(duel(np.tile(scores[:20], n)), "a", "b", []) for n in (rounds - 1, rounds + 1))
    assert (short.verdict, enough.verdict, enough.battles_needed) == ("undecided", "better", 0) and enough.lower > 0.5
    assert not reports.comparison(duel(np.array([1.0, 0.0])), "a", "b", []).HasField("battles_needed")
    assert not reports.comparison(duel(scores), "a", "c", []).HasField("win_ratio")


def test_a_comparison_reports_the_traits_of_lost_and_won_replies():
    looping, short = {"text": "no no no no no no", "cut_off": True}, {"text": "Yes.", "cut_off": False}
    battles = [
        Battle(left=looping, right=short, winner="WINNER_RIGHT"),
        Battle(left=short, right=short, winner="WINNER_LEFT"),
    ]
    found = reports.comparison(duel(np.array([0.0, 1.0])), "a", "b", battles)
    assert (found.lost.first.length, found.lost.first.cut_off, found.lost.first.repetition) == (17, 1, 0.5)
    assert (found.lost.second.length, found.won.first.cut_off, found.won.first.repetition) == (4, 0, 0)
    assert [example.left.text for example in found.examples] == [looping["text"]]


def test_the_policy_spares_the_best_the_untried_and_whatever_lost_only_to_a_model_that_is_gone():
    results = {("best", "second"): 300, ("second", "third"): 300, ("best", "young"): 60, ("lucky", "best"): 2}
    votes = VotesBuilder().add(
        Row(a, b, float(n % 10 < 9), "") for (a, b), count in results.items() for n in range(count)
    )

    def retired(deployed=frozenset(votes.names), keep=1, min_battles=100):
        found = underperformers(votes, reports.leaderboard(votes), deployed, keep, min_battles)
        return {test.first: test.second for test in found}

    assert retired() == {"second": "best"}  # the third never met the best
    assert retired(min_battles=50) == {"second": "best", "young": "best"}
    assert retired(keep=2) == {"third": "second"}
    assert retired({"third"}) == retired({"third", "young"}) == {}
