import math
import random
import statistics

import evalica
import numpy as np
import pytest

from greenroom.core.errors import BadInput, NotFound
from greenroom.scorer.ratings import matchmaking, reports
from greenroom.scorer.ratings.bradley_terry import SCALE, rate
from greenroom.scorer.votes.arrays import Row, Votes, VotesBuilder
from greenroom.scorer.votes.files import read_votes
from tests.support.shared import data


def board(rows, **options):
    return reports.leaderboard(VotesBuilder().add(rows), **options)


def rows_of(rows, **options):
    return {row.name: row for row in board(rows, **options).rows}


def record(a, b, wins, losses, ties=0):
    return [Row(a, b, score, "") for score in [1.0] * wins + [0.0] * losses + [0.5] * ties]


def simulate(draw, strength, conversations, votes_each=1, spread=0.0, ties=0.0):
    """Each conversation has two models. Each of its votes reuses a shared random draw with probability `spread`."""
    left = draw.integers(len(strength), size=conversations)
    right = (left + draw.integers(1, len(strength), size=conversations)) % len(strength)
    chance = 1 / (1 + np.exp(strength[right] - strength[left]))
    luck = np.where(
        draw.random((conversations, votes_each)) < spread,
        draw.random((conversations, 1)),
        draw.random((conversations, votes_each)),
    )
    score = ((luck < chance[:, None] - ties / 2) * 0.5 + (luck < chance[:, None] + ties / 2) * 0.5).ravel()
    left, right, cluster = (np.repeat(column, votes_each) for column in (left, right, np.arange(conversations)))
    return Votes([*map(str, range(len(strength)))], left, right, score, cluster, np.zeros(len(score)))


def as_evalica(rows):
    winners = {1.0: evalica.Winner.X, 0.0: evalica.Winner.Y, 0.5: evalica.Winner.Draw}
    lefts, rights, scores = zip(*(row[:3] for row in rows), strict=True)
    fitted = evalica.bradley_terry(lefts, rights, [winners[score] for score in scores], tolerance=1e-12, limit=10_000)
    points = 400 * np.log10(fitted.scores)
    return dict(points - points.mean() + 1000)


@pytest.fixture(scope="module")
def llmfao():
    return [vote.row for vote in read_votes(data("llmfao/crowd-comparisons.csv"))]


def test_ratings_of_llmfao_match_evalica_and_the_published_ones(llmfao):
    found = {name: row.rating for name, row in rows_of(llmfao).items()}
    assert found == pytest.approx(as_evalica(llmfao), abs=0.01) and len(found) == 59
    assert [round(rating, 2) for rating in found.values()][:3] == [1172.13, 1112.45, 1110.17]


def test_llmfaos_intervals_widen_when_clustered_by_prompt(llmfao):
    def margin(rows):
        return statistics.median(row.upper - row.rating for row in board(rows).rows)

    assert margin([row._replace(conversation="") for row in llmfao]) == pytest.approx(39.4, rel=0.02)
    assert margin(llmfao) == pytest.approx(60.7 * 2.179 / 1.960, rel=0.02)  # with t on 12 degrees of freedom


def test_ratings_match_evalica_in_any_order_and_under_any_names():
    draw = random.Random(0)
    rows = [Row(*draw.sample("abcdef", 2), draw.choice([0, 0.5, 1, 1]), str(draw.randrange(40))) for _ in range(300)]
    expected = rows_of(rows)
    assert {name: row.rating for name, row in expected.items()} == pytest.approx(as_evalica(rows), abs=0.01)
    other = dict(zip("abcdef", "zyxwvu", strict=True))
    turned = rows_of([Row(other[r.right], other[r.left], 1 - r.score, r.conversation) for r in draw.sample(rows, 300)])
    for name, row in expected.items():
        assert (turned[other[name]].rating, turned[other[name]].upper) == pytest.approx((row.rating, row.upper))


def test_a_tie_is_half_a_win_and_an_anchor_is_1000():
    rows = record("a", "b", 2, 0, ties=2)
    a, b = board(rows).rows
    assert (a.rating - b.rating, a.rating + b.rating) == pytest.approx((400 * math.log10(3), 2000))
    assert (a.num_battles, a.num_wins, a.num_ties, a.win_ratio) == (4, 2, 2, 0.75)
    a, b = board(rows, anchor="b").rows
    assert (a.rating, b.lower, b.upper) == pytest.approx((1000 + 400 * math.log10(3), 1000, 1000), abs=1e-3)
    with pytest.raises(NotFound, match="no vote names c"):
        board(rows, anchor="c")


def test_a_winless_or_unbeaten_newcomer_gets_a_wide_interval_and_moves_nobody():
    core = record("a", "b", 60, 40) + record("b", "c", 55, 45)
    before, after = rows_of(core), rows_of(core + record("new", "a", 0, 5) + record("star", "c", 3, 0))
    for name in "abc":
        assert (after[name].rating, after[name].upper) == pytest.approx((before[name].rating, before[name].upper))
    assert [name for name, row in after.items() if row.provisional] == ["star", "new"]
    assert after["new"].rating < after["c"].rating and after["new"].upper - after["new"].lower > 600
    winner, loser = board(record("a", "b", 2000, 0)).rows
    assert winner.provisional and loser.provisional and winner.rating + loser.rating == pytest.approx(2000)


def test_the_core_is_the_component_with_the_most_votes():
    cycle = record("c", "d", 1, 0) + record("d", "e", 1, 0) + record("e", "c", 1, 0)
    found = rows_of(record("a", "b", 500, 500) + cycle + record("a", "c", 1, 0))
    assert {name for name, row in found.items() if not row.provisional} == {"a", "b"}


def test_groups_that_never_met_are_rated_apart_with_a_warning():
    found = board(record("a", "b", 30, 10) + record("x", "y", 6, 4))
    assert [(row.name, row.group) for row in found.rows] == [("a", 1), ("b", 1), ("x", 2), ("y", 2)]
    assert found.rows[2].rating + found.rows[3].rating == pytest.approx(2000) and "never met" in found.warnings[0]


def test_votes_on_a_single_conversation_give_no_interval():
    assert not board([row._replace(conversation="one") for row in record("a", "b", 30, 10)]).rows[0].HasField("lower")


@pytest.mark.parametrize(
    "design",
    [
        {"conversations": 600},
        {"conversations": 600, "ties": 0.3},
        {"conversations": 150, "votes_each": 5, "spread": 0.8},
    ],
)
def test_95_percent_intervals_cover_the_truth_that_often(design):
    draw, strength = np.random.default_rng(0), np.linspace(-0.6, 0.6, 6)
    fits = [rate(simulate(draw, strength, **design)) for _ in range(400)]
    assert 0.93 <= np.mean([abs(fit.rating - 1000 - SCALE * strength) <= fit.margin for fit in fits]) <= 0.97


def test_length_control_takes_away_a_lead_that_is_only_length():
    draw, rows = random.Random(0), []
    for _ in range(4000):
        wordy, terse = draw.randint(100, 500), draw.randint(50, 300)
        chance = 1 / (1 + math.exp(-2 * (wordy - terse) / (wordy + terse)))
        rows.append(Row("wordy", "terse", float(draw.random() < chance), "", wordy, terse))
    assert rows_of(rows)["wordy"].lower > 1025
    controlled = board(rows, control_length=True)
    assert controlled.rows[0].lower < 1000 < controlled.rows[0].upper
    assert controlled.length_effect == pytest.approx(2 * SCALE, rel=0.15)
    with pytest.raises(BadInput, match="1 of 4001 votes lack"):
        board([*rows, Row("wordy", "terse", 1, "")], control_length=True)


def test_twins_share_one_rating_so_resubmitting_cannot_win_by_luck():
    draw = random.Random(0)
    rows = [Row(f"v{draw.randrange(20)}", "old", float(draw.random() < 0.5), "") for _ in range(4000)]
    votes = VotesBuilder().add([*rows, Row("v1", "v2", 1, "")])
    apart, pooled = (
        reports.leaderboard(v, "old") for v in (votes, votes.merge_twins({f"v{n}": "v0" for n in range(1, 20)}))
    )
    assert apart.rows[0].rating > 1025 and len(pooled.rows) == 2 and pooled.num_votes == 4000
    assert all(abs(row.rating - 1000) < 12 for row in pooled.rows)


def test_matchmaking_favours_new_models_and_close_pairs_in_either_order():
    rows = record("a", "b", 100, 100) + record("a", "weak", 195, 5) + record("b", "weak", 195, 5)
    meetings = {frozenset(pair): 200 for pair in (("a", "b"), ("a", "weak"), ("b", "weak"))}
    weights = matchmaking.pair_weights(["a", "b", "weak", "new"], board(rows), meetings)
    assert weights["a", "new"] > 20 * weights["a", "b"] > 100 * weights["a", "weak"] > 0
    chance = random.Random(0)
    assert 450 < sum(matchmaking.draw({("a", "b"): 1}, chance)[0] == "a" for _ in range(1000)) < 550
