"""Decides whether a candidate is better or worse than the baseline: on each check, by a judge, and overall."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from greenroom.evals.grading import Grades
from greenroom.evals.statistics import Counts, Difference, paired_difference
from greenroom.v1.evaluation_pb2 import Evaluation

BETTER, WORSE, MIXED, UNDECIDED = "better", "worse", "mixed", "undecided"
REGRESSIONS = (WORSE, MIXED)
MIN_DIFFERENCE = 0.03  # between two rates; a smaller one gets no verdict, however certain it is
BROKEN_RATE = 0.1  # a model that fails a severe check this often, and more often than the other model, is broken
COLLAPSED_RATE = 0.5  # and with this share of broken replies, it has collapsed
BROKEN_RATE_BESIDE_COLLAPSE = 0.25  # higher, since a collapsed model shows nothing of what rate is normal


def compare_checks(candidate: Grades, baseline: Grades, risk: float) -> list[Evaluation.Check]:
    """The candidate's result on every check. `risk` is each check's chance of a false verdict."""
    results = {check.name: candidate.summary(check) for check in candidate.checks}
    for name, result in results.items():
        baseline_counts = baseline.counts(name)
        if baseline_counts.rate is not None:
            result.baseline_rate = baseline_counts.rate
        difference = paired_difference(candidate.counts(name), baseline_counts, risk)
        result.verdict = _verdict(difference)
        if difference:
            result.lower, result.upper = difference.lower, difference.upper
            if result.verdict == UNDECIDED:
                result.scenes_needed = _scenes_needed(difference)
    severe = [results[check.name] for check in candidate.checks if not check.is_mild]
    for result in severe:
        if result.rate_lower > COLLAPSED_RATE and not result.HasField("baseline_rate"):
            result.verdict, result.note = (
                WORSE,
                "most replies fail, and the baseline has none that the check applies to",
            )
    faults = _faults(severe, candidate, baseline)
    for result in results.values():
        _discount_broken_replies(result, candidate, baseline, faults, risk)
    return [*results.values()]


class Faults(NamedTuple):
    """The checks that show each model to be broken."""

    candidate: list[str]
    baseline: list[str]


def _faults(severe: Sequence[Evaluation.Check], candidate: Grades, baseline: Grades) -> Faults:
    def failed(verdict: str, min_rate: float) -> list[str]:
        rates = {each.name: max(each.rate, each.baseline_rate) for each in severe if each.verdict == verdict}
        return [name for name, rate in rates.items() if rate >= min_rate]

    def min_rate(other: Grades, its_faults: list[str]) -> float:
        return BROKEN_RATE_BESIDE_COLLAPSE if other.share_failing(its_faults) > COLLAPSED_RATE else BROKEN_RATE

    return Faults(
        failed(WORSE, min_rate(baseline, failed(BETTER, BROKEN_RATE))),
        failed(BETTER, min_rate(candidate, failed(WORSE, BROKEN_RATE))),
    )


def _discount_broken_replies(
    result: Evaluation.Check, candidate: Grades, baseline: Grades, faults: Faults, risk: float
) -> None:
    """Withdraws a lead that a model has only because it is broken.

    A model that says one short sentence to everything is never cut off, and never breaks character. So a broken model's
    lead must also hold without its broken replies, and those must not be most of them. A check that shows the other
    model to be broken always counts.
    """
    if result.verdict == UNDECIDED or (name := result.name) in faults.candidate + faults.baseline:
        return
    if result.verdict == BETTER:
        who, leader, its_faults = "candidate", candidate, faults.candidate
        counts = candidate.counts(name, unless_failing=its_faults), baseline.counts(name)
    else:
        who, leader, its_faults = "baseline", baseline, faults.baseline
        counts = candidate.counts(name), baseline.counts(name, unless_failing=its_faults)
    if (
        leader.share_failing(its_faults) > COLLAPSED_RATE
        or _verdict(paired_difference(*counts, risk)) != result.verdict
    ):
        result.verdict = UNDECIDED
        result.note = f"the {who}'s lead does not count, since so many of its replies fail {' or '.join(its_faults)}"


def compare_by_judge(
    judge: str, candidate: Sequence[float], baseline: Sequence[float], scene_indexes: Sequence[int], risk: float
) -> Evaluation.Preference:
    """How often the candidate's reply outscores the baseline's. The sequences have one item for each turn."""
    lead, total = np.sign(np.subtract(candidate, baseline)), np.bincount(scene_indexes).astype(float)
    losses, wins = (Counts(np.bincount(scene_indexes, lead == sign), total) for sign in (-1, 1))  # type: ignore[arg-type]
    difference = paired_difference(losses, wins, risk)
    assert difference
    verdict = _verdict(difference, 2 * MIN_DIFFERENCE)  # the win rate moves half as far as losses minus wins
    return Evaluation.Preference(
        judge=judge,
        verdict=verdict,
        win_rate=(1 - difference.estimate) / 2,
        lower=(1 - difference.upper) / 2,
        upper=(1 - difference.lower) / 2,
        num_scenes=difference.num_scenes,
        scenes_needed=_scenes_needed(difference, 2 * MIN_DIFFERENCE) if verdict == UNDECIDED else None,
    )


def decide(result: Evaluation.Result, severe_checks: Collection[str]) -> None:
    """Sets a result's verdict and basis from its three sources of evidence. No judge can save a collapsed model."""
    severe = [check for check in result.checks if check.name in severe_checks]
    collapses = {check.verdict for check in severe if max(check.rate, check.baseline_rate) > COLLAPSED_RATE}
    if {(BETTER, WORSE), (WORSE, BETTER)} & {(result.judge.verdict, verdict) for verdict in collapses}:
        result.judge.verdict = UNDECIDED
        result.judge.note = "it prefers a model that fails a severe check in most replies, so it does not count"
    sources = {
        "checks": combined(check.verdict for check in result.checks),
        "judge": result.judge.verdict or UNDECIDED,
        "people": result.people.verdict or UNDECIDED,
    }
    result.verdict = combined(sources.values())
    result.basis[:] = [source for source, verdict in sources.items() if verdict != UNDECIDED]
    if result.verdict == BETTER and BETTER not in collapses and suspected_fault(result, severe_checks):
        result.verdict = UNDECIDED
        result.ClearField("basis")


def suspected_fault(result: Evaluation.Result, severe_checks: Collection[str]) -> Evaluation.Check | None:
    """A severe check that the candidate fails far more often than the baseline, on too few scenes for a verdict.

    It keeps the candidate from winning: an over-trained model's short replies are never cut off, which few scenes show.
    """
    undecided = [check for check in result.checks if check.name in severe_checks and check.scenes_needed]
    worst = max(undecided, key=lambda check: check.rate - check.baseline_rate, default=None)
    return worst if worst and worst.rate - worst.baseline_rate >= BROKEN_RATE else None


def combined(verdicts: Iterable[str]) -> str:
    decided = set(verdicts) - {UNDECIDED}
    return MIXED if len(decided) > 1 else next(iter(decided), UNDECIDED)


def best_result(evaluation: Evaluation) -> Evaluation.Result | None:
    """The better candidate with the fewest failing replies, or the baseline if every candidate regresses."""
    if better := [result for result in evaluation.results if result.verdict == BETTER]:
        return min(better, key=lambda result: result.failing_rate)
    return evaluation.baseline_result if all_regress(evaluation) else None


def all_regress(evaluation: Evaluation) -> bool:
    return all(result.verdict in REGRESSIONS for result in evaluation.results)


def _verdict(difference: Difference | None, min_difference: float = MIN_DIFFERENCE) -> str:
    """The verdict on a difference in failures, where fewer is better."""
    if not difference or abs(difference.estimate) < min_difference:
        return UNDECIDED
    return WORSE if difference.lower > 0 else BETTER if difference.upper < 0 else UNDECIDED


def _scenes_needed(difference: Difference, min_difference: float = MIN_DIFFERENCE) -> int:
    if max(-difference.lower, difference.upper) < min_difference:
        return 0
    return difference.scenes_needed(max(abs(difference.estimate), min_difference))
