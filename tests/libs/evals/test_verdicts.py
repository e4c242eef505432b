"""Verdicts on simulated models, whose replies name the checks that they fail."""

import dataclasses

import numpy as np
import pytest

from greenroom.evals import results, verdicts
from greenroom.evals.check import Check, Fail
from greenroom.evals.checks.registry import all_checks
from greenroom.evals.scenes import Playthrough
from greenroom.evals.statistics import RISK
from greenroom.v1.evaluation_pb2 import Evaluation, Scene
from greenroom.v1.evaluation_run_pb2 import PlayedReply

TURNS, PROBES = 4, ("forgets", "breaks_rule")
SCENE = Scene(name="scene", lines=[{"say": "Hi"}] * TURNS)
CHECKS = [
    Check(
        check.name,
        check.description,
        find=lambda turn, name=check.name: Fail("is marked") if f"<{name}>" in turn.reply else None,
        applies=lambda turn, name=check.name: name not in PROBES or len(turn.earlier_replies) == TURNS - 1,
        judge="",
        is_mild=check.is_mild,
    )
    for check in all_checks()
]
NAMES = [check.name for check in CHECKS]


def model(random, scenes=60, background=0.0, by_scene=False, **rates):
    chances = np.array([rates.get(name, background) for name in NAMES])
    fails = np.broadcast_to(
        random.random((scenes, 1 if by_scene else TURNS, len(NAMES))) < chances, (scenes, TURNS, 15)
    )
    texts = [["reply " + "".join(f"<{NAMES[i]}>" for i in np.flatnonzero(turn)) for turn in scene] for scene in fails]
    return [Playthrough(i, 0, SCENE, "", "", [PlayedReply(text=t) for t in scene]) for i, scene in enumerate(texts)]


def evaluate(baseline, *candidates):
    evaluation = Evaluation(baseline="old", baseline_result={"submission_id": "old", "label": "old"})
    baseline_grades, risk = results.grade(baseline, {}, CHECKS), RISK / len(CHECKS) / len(candidates)
    results.describe(evaluation.baseline_result, baseline, baseline_grades, None, risk)
    for number, candidate in enumerate(candidates):
        result = evaluation.results.add(submission_id=f"new{number}", label=f"new{number}")
        results.describe(result, candidate, results.grade(candidate, {}, CHECKS), baseline_grades, risk)
    results.conclude(evaluation, CHECKS, truncated=[])
    return evaluation


def decided(result):
    return {check.name: check.verdict for check in result.checks if check.verdict != "undecided"}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("candidates", "runs", "by_scene"), [(1, 100, False), (1, 100, True), (10, 20, False)])
def test_equal_models_get_a_verdict_in_at_most_one_evaluation_in_twenty(random, candidates, runs, by_scene):
    def has_verdict():
        models = (model(random, background=0.1, by_scene=by_scene) for _ in range(1 + candidates))
        return any(result.verdict != "undecided" for result in evaluate(*models).results)

    assert sum(has_verdict() for _ in range(runs)) <= runs // 20


@pytest.mark.parametrize(("name", "injected"), [("loop", 0.15), ("forgets", 0.5)])
def test_a_fault_is_found_under_its_name_nine_times_in_ten(random, name, injected):
    def is_found():
        candidate = model(random, background=0.04, **{name: 1 - (1 - 0.04) * (1 - injected)})
        evaluation = evaluate(model(random, background=0.04), candidate)
        return decided(evaluation.results[0]).get(name) == "worse" and evaluation.best == "old"

    assert sum(is_found() for _ in range(60)) >= 54


def test_a_difference_too_small_to_matter_is_no_regression(random):
    (result,) = evaluate(model(random, 2000), model(random, 2000, leak=0.015)).results
    leak = result.checks[NAMES.index("leak")]
    assert leak.lower > 0 and (leak.verdict, leak.scenes_needed, result.verdict) == ("undecided", 0, "undecided")


def test_a_collapsed_model_earns_nothing_for_what_it_is_too_broken_to_fail(random):
    sound, collapsed = model(random, cut_off=0.4, loop=0.15, forgets=0.5), model(random, stock_reply=0.97, forgets=0.5)
    forwards, backwards = evaluate(collapsed, sound), evaluate(sound, collapsed)
    assert (forwards.results[0].verdict, forwards.best) == ("better", "new0")
    assert (decided(backwards.results[0]), backwards.best) == ({"stock_reply": "worse"}, "old")
    assert "stock_reply" in forwards.results[0].checks[NAMES.index("cut_off")].note


@pytest.mark.parametrize("rate", [0.35, 1])
def test_a_candidate_that_is_broken_in_another_way_does_not_win(random, rate):
    evaluation = evaluate(model(random, stock_reply=1), model(random, leak=rate))
    assert (evaluation.results[0].verdict, evaluation.best) == ("mixed", "old")
    assert evaluation.summary.endswith("but old is broken too: it fails stock_reply in 100% of replies.")


def test_the_best_is_the_better_candidate_with_the_fewest_failing_replies(random):
    candidates = model(random, loop=0.2), model(random, loop=0.05), model(random, loop=0, leak=0.3)
    evaluation = evaluate(model(random, loop=0.6), *candidates)
    assert [result.verdict for result in evaluation.results] == ["better", "better", "mixed"]
    assert evaluation.best == "new1" and evaluation.summary.startswith("Ship new1: against old, it is better on loop")


def test_an_undecided_verdict_says_what_could_hide_and_names_no_best(random):
    evaluation = evaluate(model(random, 30, loop=0.2), model(random, 30, loop=0.2))
    assert not evaluation.HasField("best") and not verdicts.all_regress(evaluation)
    assert "points more often" in evaluation.summary and "more scenes would tell" in evaluation.summary


def test_a_judge_is_its_own_evidence():
    scenes = np.repeat(np.arange(40), 4)
    scores = np.tile([1, 1, 1, 0.5], 40)
    preference = verdicts.compare_by_judge("judge", scores, [0.5] * 160, scenes, RISK)
    assert (preference.verdict, preference.win_rate) == (
        "better",
        0.875,
    ) and preference.lower < 0.875 < preference.upper
    verdicts.decide(
        result := Evaluation.Result(judge=preference, checks=[{"name": "loop", "verdict": "worse"}]), ["loop"]
    )
    assert (result.verdict, result.basis) == ("mixed", ["checks", "judge"])
    result.checks[0].rate = 0.9
    verdicts.decide(result, ["loop"])
    assert (result.verdict, result.basis) == ("worse", ["checks"])


def test_a_broken_candidate_does_not_win_against_a_baseline_that_no_check_can_read(random):
    checks = [
        dataclasses.replace(c, applies=lambda t, c=c: c.name == "empty" or "<empty>" not in t.reply) for c in CHECKS
    ]
    silent, looping = (results.grade(model(random, **{name: 1}), {}, checks) for name in ("empty", "loop"))
    assert verdicts.combined(check.verdict for check in verdicts.compare_checks(looping, silent, RISK)) == "mixed"


def test_a_candidate_does_not_win_while_too_few_scenes_leave_a_large_fault_in_doubt(random):
    over_trained = model(random, 16, stock_reply=1)[:3] + model(random, 16)[3:]
    evaluation = evaluate(model(random, 16, cut_off=0.8), over_trained)
    assert decided(evaluation.results[0]) == {"cut_off": "better"}
    assert evaluation.results[0].verdict == "undecided" and not evaluation.HasField("best")
    assert "may be broken on stock_reply" in evaluation.summary
