"""The order in which an evaluation's models and checks are shown, and what is said of each in every format."""

from collections.abc import Sequence
from typing import NamedTuple

from greenroom.evals.summaries import percent
from greenroom.evals.verdicts import BETTER, WORSE
from greenroom.v1.evaluation_pb2 import Evaluation

BASELINE_INDEX = -1


class Model(NamedTuple):
    """A candidate or the baseline."""

    result: Evaluation.Result
    result_index: int  # as in Transcript
    number: int  # its place among the candidates as they are shown, from 1; 0 for the baseline

    @property
    def is_baseline(self) -> bool:
        return self.result_index == BASELINE_INDEX

    def check(self, name: str) -> Evaluation.Check:
        """Its result on a check, which is empty if it has none."""
        return next((check for check in self.result.checks if check.name == name), Evaluation.Check())

    def checks_with(self, verdict: str) -> list[Evaluation.Check]:
        """The checks that have this verdict, the largest difference from the baseline first."""
        checks = (check for check in self.result.checks if check.verdict == verdict)
        return sorted(checks, key=lambda check: -abs(check.rate - check.baseline_rate))


class CheckGroups(NamedTuple):
    """The names of the checks."""

    failed: list[str]  # by some model. Regressions come first, then improvements.
    passed: list[str]
    unmeasured: list[str]


def candidates_of(evaluation: Evaluation) -> list[Model]:
    """By training step, or without steps, in the order given."""
    ordered = sorted(enumerate(evaluation.results), key=lambda item: item[1].step)
    return [Model(result, index, number) for number, (index, result) in enumerate(ordered, 1)]


def baseline_of(evaluation: Evaluation) -> Model | None:
    return Model(evaluation.baseline_result, BASELINE_INDEX, 0) if evaluation.HasField("baseline") else None


def models_of(evaluation: Evaluation) -> list[Model]:
    """The baseline, if there is one, and then the candidates."""
    return [*filter(None, [baseline_of(evaluation)]), *candidates_of(evaluation)]


def has_steps(evaluation: Evaluation) -> bool:
    """Whether the candidates are checkpoints of one run."""
    return all(result.HasField("step") for result in evaluation.results)


def group_checks(models: Sequence[Model]) -> CheckGroups:
    by_name: dict[str, list[Evaluation.Check]] = {}
    for check in (check for model in models for check in model.result.checks):
        by_name.setdefault(check.name, []).append(check)
    groups = CheckGroups([], [], [])
    for name, checks in by_name.items():
        is_failed, is_measured = any(check.rate for check in checks), any(check.HasField("rate") for check in checks)
        (groups.failed if is_failed else groups.passed if is_measured else groups.unmeasured).append(name)
    groups.failed.sort(
        key=lambda name: [all(c.verdict != verdict for c in by_name[name]) for verdict in (WORSE, BETTER)]
    )
    return groups


def scope_of(evaluation: Evaluation) -> str:
    """What was played, such as `60 scenes of the built-in suite, seed 0`."""
    suite = f"the {evaluation.suite} suite" if evaluation.suite in ("built-in", "custom") else evaluation.suite
    samples = f", {evaluation.samples} times each" * (evaluation.samples > 1)
    return f"{counted(evaluation.num_scenes, 'scene')} of {suite}{samples}, seed {evaluation.seed}"


def difference_of(check: Evaluation.Check) -> str:
    """The bounds of the difference from the baseline, such as `+4 to +19 points`."""
    return f"{round(100 * check.lower):+} to {round(100 * check.upper):+} points"


def preference_of(judge: Evaluation.Preference) -> str:
    bounds = f"{percent(max(judge.lower, 0))} to {percent(min(judge.upper, 1))}"
    return f"wins {percent(judge.win_rate)} of turns ({bounds}), as judged by {judge.judge}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def latency(seconds: float) -> str:
    return f"{seconds:.{2 if seconds < 9.995 else 1 if seconds < 99.95 else 0}f} s"
