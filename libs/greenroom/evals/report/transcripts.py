"""Pairs each candidate's transcripts with the baseline's, and chooses those that the report has room for."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from greenroom.evals.report.models import BASELINE_INDEX
from greenroom.evals.verdicts import WORSE
from greenroom.v1.evaluation_pb2 import Evaluation, Transcript

MAX_SCENES, MAX_TURNS = 100, 12  # of one candidate, and of one scene
MAX_CHARACTERS = 1500  # of one reply, line or persona
TOTAL_CHARACTERS = 3_000_000  # shared equally among the candidates
TURN_MARKUP = 400  # about how many characters of HTML surround a turn's text


class Pair(NamedTuple):
    """A candidate's and the baseline's replies to one scene."""

    candidate: Transcript
    baseline: Transcript | None

    @property
    def sides(self) -> list[Transcript]:
        return [*filter(None, (self.baseline, self.candidate))]

    def failed_checks(self, turn: int | None = None) -> set[str]:
        """The checks that either model fails, in one turn or in any."""
        turns = (each for side in self.sides for each in (side.turns if turn is None else [side.turns[turn]]))
        return {finding.check for each in turns for finding in each.findings}

    def shown_turns(self) -> list[int]:
        """The indexes of all turns, or of a long scene's first failing ones."""
        turns = self.candidate.turns
        by_interest = sorted(
            range(len(turns)), key=lambda turn: (not turns[turn].findings, not self.failed_checks(turn))
        )
        return sorted(by_interest[:MAX_TURNS])

    def size(self) -> int:
        scene, turns = self.candidate.scene, self.shown_turns()
        texts = [scene.persona, scene.setting, scene.greeting, *(scene.lines[turn].say for turn in turns)]
        texts += [side.turns[turn].reply for side in self.sides for turn in turns]
        return sum(min(len(text), MAX_CHARACTERS) for text in texts) + TURN_MARKUP * len(turns)


class Selection(NamedTuple):
    pairs: list[Pair]
    total: int  # how many there were to choose from


def select(evaluation: Evaluation, transcripts: Iterable[Transcript]) -> dict[int, Selection]:
    """The scenes to show, by result index. It reads transcripts in the order of ListTranscripts, a model at a time."""
    baseline, selections = dict[tuple[int, int], Transcript](), {}
    for index, group in itertools.groupby(transcripts, lambda transcript: transcript.result_index):
        if index == BASELINE_INDEX:
            baseline = {(each.scene_index, each.sample): each for each in group}
        elif (result := evaluation.results[index]).checks:
            regressions = {check.name for check in result.checks if check.verdict == WORSE}
            pairs = [Pair(each, baseline.get((each.scene_index, each.sample))) for each in group]
            pairs.sort(key=lambda pair: _interest(pair, regressions), reverse=True)
            selections[index] = Selection(_fitting(pairs, TOTAL_CHARACTERS // len(evaluation.results)), len(pairs))
    return selections


def failures(transcript: Transcript | None) -> list[str]:
    """The check of each finding."""
    return [finding.check for turn in transcript.turns for finding in turn.findings] if transcript else []


def _interest(pair: Pair, regressions: set[str]) -> tuple[int, int, int]:
    """Scenes that show regressions come first, then those in which the models differ most, then other failures."""
    candidate, baseline = failures(pair.candidate), failures(pair.baseline)
    excess = sum(max(0, candidate.count(name) - baseline.count(name)) for name in regressions)
    return excess, abs(len(candidate) - len(baseline)), len(candidate)


def _fitting(pairs: Sequence[Pair], room: int) -> list[Pair]:
    """The first pairs that fit. The first example of each check that the candidate fails has priority."""
    first_examples = {name: at for at, pair in reversed([*enumerate(pairs)]) for name in failures(pair.candidate)}
    chosen = []
    for at in [*dict.fromkeys([*sorted(first_examples.values()), *range(len(pairs))])][:MAX_SCENES]:
        chosen.append(at)
        if (room := room - pairs[at].size()) < 0:
            break
    return [_copied(pairs[at]) for at in sorted(chosen)]


def _copied(pair: Pair) -> Pair:
    """A message keeps its whole page of ListTranscripts in memory, and a copy does not."""
    return pair._replace(candidate=Transcript.FromString(pair.candidate.SerializeToString()))
