"""Runs the checks on one model's replies, and counts the failures by scene."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from greenroom.core.errors import GreenroomError
from greenroom.evals.check import Check, Fail, Turn
from greenroom.evals.statistics import Counts, rate_interval
from greenroom.v1.evaluation_pb2 import Evaluation, Finding

MAX_EXAMPLES, EXAMPLE_CHARACTERS = 3, 400


class GradedTurn(NamedTuple):
    turn: Turn
    applied: frozenset[str]  # the names of the checks that apply to it
    findings: dict[str, Finding]  # by the name of each check that it fails


class Grades:
    """The outcome of every check on every reply of one model."""

    def __init__(self, turns: Sequence[Turn], checks: Sequence[Check], num_scenes: int) -> None:
        self.checks, self._num_scenes = checks, num_scenes
        self.turns = [_grade(turn, checks) for turn in turns]

    def share_failing(self, checks: Collection[str]) -> float:
        """The share of replies that fail at least one of these checks."""
        return sum(not graded.findings.keys().isdisjoint(checks) for graded in self.turns) / len(self.turns)

    def counts(self, check: str, unless_failing: Collection[str] = ()) -> Counts:
        """One check's failures by scene. Replies that fail a check in `unless_failing` are left out."""
        counts = Counts(np.zeros(self._num_scenes), np.zeros(self._num_scenes))
        for turn, applied, findings in self.turns:
            if check in applied and findings.keys().isdisjoint(unless_failing):
                counts.total[turn.scene_index] += 1
                counts.failing[turn.scene_index] += check in findings
        return counts

    def summary(self, check: Check) -> Evaluation.Check:
        """One check's rate and examples, without a comparison."""
        counts = self.counts(check.name)
        summary = Evaluation.Check(
            name=check.name,
            description=check.description,
            rate=counts.rate,
            num_scenes=counts.num_scenes,
            num_replies=int(counts.total.sum()),
            num_failing=int(counts.failing.sum()),
            examples=self._examples(check.name),
        )
        if counts.rate is not None:
            summary.rate_lower, summary.rate_upper = rate_interval(counts)
        return summary

    def _examples(self, check: str) -> list[Evaluation.Example]:
        first_by_scene: dict[int, GradedTurn] = {}
        for graded in self.turns:
            if check in graded.findings:
                first_by_scene.setdefault(graded.turn.scene_index, graded)
        return [_example(turn, findings[check]) for turn, _, findings in [*first_by_scene.values()][:MAX_EXAMPLES]]


def _grade(turn: Turn, checks: Sequence[Check]) -> GradedTurn:
    applied, findings = set(), {}
    for check in checks:
        try:
            if check.applies(turn):
                applied.add(check.name)
                if fail := check.find(turn):
                    findings[check.name] = _finding(check.name, fail, len(turn.reply))
        except GreenroomError:
            raise
        except Exception as error:  # it may be a plug-in's
            raise GreenroomError(f"the check {check.name} crashed in scene {turn.scene.name!r}: {error!r}") from error
    return GradedTurn(turn, frozenset(applied), findings)


def _finding(check: str, fail: Fail, length: int) -> Finding:
    start = min(max(fail.start, 0), length)
    return Finding(check=check, reason=fail.reason, start=start, end=min(max(fail.end, start), length))


def _example(turn: Turn, finding: Finding) -> Evaluation.Example:
    """A failing reply, cut to the part around its finding."""
    first = max(0, min(finding.start - EXAMPLE_CHARACTERS // 4, len(turn.reply) - EXAMPLE_CHARACTERS))
    excerpt = turn.reply[first : first + EXAMPLE_CHARACTERS]
    before, after = "…" * (first > 0), "…" * (first + len(excerpt) < len(turn.reply))
    start, end = (min(position - first, len(excerpt)) + len(before) for position in (finding.start, finding.end))
    return Evaluation.Example(
        scene=turn.scene.name,
        line=turn.line.say[-EXAMPLE_CHARACTERS:],
        turn=len(turn.earlier_replies) + 1,
        reply=before + excerpt + after,
        finding=Finding(check=finding.check, reason=finding.reason, start=start, end=end),
    )
