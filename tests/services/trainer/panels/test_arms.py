"""The arms' weights, and a round's metrics. The expected values were worked out by hand."""

import numpy as np
import pytest

from greenroom.cli.views import panels
from greenroom.core.errors import BadInput
from greenroom.trainer.panels import arms, scores
from greenroom.trainer.panels.arms import Aim, Standing, call_arm
from greenroom.v1.panel_pb2 import Panel, Round

NAMES = ["coherence", "brevity"]
STANDING = Standing(NAMES, np.array([0.10, 0.02]), np.array([0.4, 0.2]))


@pytest.mark.parametrize(
    ("arm", "loss", "weights"),
    [
        ("nbs", "htmnpo", [1 / 6, 5 / 6]),
        ("ks", "htmnpo", [0.215321, 0.784679]),
        ("uniform", "htmnpo", [0.5, 0.5]),
        ("maxmin", "htmnpo", [0, 1]),
        ("htmnpo_coherence", "htmnpo", [1, 0]),
        *((loss, loss, [0.5, 0.5]) for loss in ("simpo", "dpo", "mnpo")),
    ],
)
def test_each_arm_gives_its_loss_and_weights(arm, loss, weights):
    aim = call_arm(arm, STANDING)
    assert (aim.loss, aim.by_gap) == (loss, arm == "htmnpo_coherence")
    assert aim.weights == pytest.approx(weights, abs=1e-6)


@pytest.mark.parametrize(("arm", "solution"), [("nbs", [0.2, 0.2]), ("ks", [4 / 15, 2 / 15])])
def test_following_the_weights_leads_to_the_bargaining_solution(arm, solution, monkeypatch):
    monkeypatch.setattr(arms, "SOFTNESS", 0.002)  # the solution is that of a hard minimum
    corners, share = np.array([[0.4, 0], [0.2, 0.2]]), 0.9
    for step in range(200):
        surplus = np.array([share, 1 - share]) @ corners
        slope = call_arm(arm, Standing(NAMES, surplus, corners.max(0))).weights @ (corners[0] - corners[1])
        share = np.clip(share + np.sign(slope) * 0.1 * 0.95**step, 0, 1)
    assert surplus == pytest.approx(solution, abs=1e-3)


@pytest.mark.parametrize("arm", ["nash", "htmnpo", "htmnpo_wit"])
def test_an_unknown_arm_is_refused_with_a_known_one(arm):
    with pytest.raises(BadInput, match="htmnpo_coherence"):
        call_arm(arm, STANDING)


def test_surplus_and_ideal_count_a_tie_as_half():
    base = np.array([[[0.2], [0.6]], [[0.5], [0.5]]])
    policy = np.array([[[0.7], [0.4]], [[0.5], [0.1]]])  # win rates 1 and 1/2; 1/2 and 0
    standing = scores.standing(["one"], policy, base)
    assert (standing.surplus, standing.ideal) == (pytest.approx([0]), pytest.approx([0.25]))


def test_a_pair_is_the_best_against_the_worst_and_a_tie_makes_none():
    judged = np.array([[[1.0, 0], [3, 1], [0, 4]], [[1, 1], [1, 5], [1, 0]]])
    assert scores.pairs(judged, Aim("htmnpo", np.array([1.0, 0]), by_gap=True)) == [(0, 1, 2, 3.0)]
    first, _ = scores.pairs(judged, Aim("htmnpo", np.array([0.75, 0.25])))
    margins = 2 / (1 + np.exp(-np.array([2.0, 1.0]))) - 1
    assert first == (0, 1, 0, pytest.approx(margins @ [0.75, 0.25]))


@pytest.mark.parametrize("prompts", [10, 60])
def test_intervals_cover_one_half_when_nothing_has_changed(prompts):
    draw, covered = np.random.default_rng(0), []
    for _ in range(300):
        policy, base = draw.normal(size=(prompts, 1, 1)) + draw.normal(size=(2, prompts, 2, 1))
        rate = scores.evaluation(["one"], policy, base).win_rates[0]
        covered.append(rate.lower <= 0.5 <= rate.upper)
    assert 0.93 <= np.mean(covered) < 1


def test_the_nash_product_multiplies_surpluses_and_is_0_if_one_is_negative():
    base, policy = np.zeros((4, 1, 2)), np.array([[[1, 1]], [[1, 1]], [[1, 0]], [[-1, 1]]])
    done = scores.evaluation(NAMES, policy, base)
    assert (done.nash_product, done.worst_objective) == (0.25 * 0.375, "coherence")
    assert scores.evaluation(NAMES, -policy, base).nash_product == 0


def test_the_report_names_an_arm_that_gives_one_reply_to_most_prompts():
    def chain(arm, texts):
        reply, share = scores.most_common_reply(texts)
        return {"arm": arm, "best_round": 1, "rounds": [Round(round=1, commonest_reply=reply, commonest_share=share)]}

    found = Panel(chains=[chain("ks", ["No", "Yes", "No", "No"]), chain("nbs", ["No", "Yes", "No", "Why"])])
    lines = [part.plain for part in panels._report(found) if "collapsed" in getattr(part, "plain", "")]
    assert lines == ['ks has collapsed: 75% of its replies are "No".']
