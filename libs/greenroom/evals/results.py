"""Turns the models' replies into an evaluation's results, transcripts and verdict."""

import itertools
import statistics
from collections.abc import Mapping, Sequence

from greenroom.evals import summaries, verdicts
from greenroom.evals.check import Check, Corpus, Turn
from greenroom.evals.grading import Grades
from greenroom.evals.scenes import Playthrough
from greenroom.v1.evaluation_pb2 import Evaluation, Transcript


def results_of(evaluation: Evaluation) -> list[Evaluation.Result]:
    """The results of all models, the baseline's first."""
    return [*([evaluation.baseline_result] if evaluation.HasField("baseline") else []), *evaluation.results]


def clear(evaluation: Evaluation) -> None:
    """Removes what an earlier run found, and leaves who is to be evaluated."""
    for name in ("summary", "best", "warnings", "error"):
        evaluation.ClearField(name)
    for result in results_of(evaluation):
        for field, _ in result.ListFields():
            if field.name not in ("submission_id", "label", "step", "seed"):
                result.ClearField(field.name)  # type: ignore[arg-type]


def grade(
    playthroughs: Sequence[Playthrough], scores: Mapping[str, Sequence[float]], checks: Sequence[Check]
) -> Grades:
    """Runs the checks on one model's replies. `scores` has each judge's score of every reply, in order."""
    corpus = Corpus()
    for playthrough in playthroughs:
        texts = [reply.text for reply in playthrough.replies]
        for number, reply in enumerate(playthrough.replies):
            judged = {judge: values[len(corpus.turns)] for judge, values in scores.items() if reply.text}
            scene, index = playthrough.scene, playthrough.scene_index
            corpus.turns.append(
                Turn(scene, index, texts[:number], reply.text, reply.hit_token_limit, judged, corpus, reply.was_refused)
            )
    return Grades(corpus.turns, checks, playthroughs[-1].scene_index + 1)


def describe(
    result: Evaluation.Result, playthroughs: Sequence[Playthrough], grades: Grades, baseline: Grades | None, risk: float
) -> None:
    """Writes a model's figures into its result, and its checks' verdicts if there is a baseline to compare with."""
    result.num_replies, result.failing_rate = (
        len(grades.turns),
        grades.share_failing([check.name for check in grades.checks]),
    )
    if seconds := [reply.seconds for each in playthroughs for reply in each.replies if reply.HasField("seconds")]:
        result.latency_seconds = statistics.mean(seconds)
    result.checks.extend(
        verdicts.compare_checks(grades, baseline, risk) if baseline else map(grades.summary, grades.checks)
    )


def preference(
    judge: str, grades: Grades, scores: Sequence[float], baseline_scores: Sequence[float], risk: float
) -> Evaluation.Preference:
    scene_indexes = [graded.turn.scene_index for graded in grades.turns]
    return verdicts.compare_by_judge(judge, scores, baseline_scores, scene_indexes, risk)


def transcripts(result_index: int, playthroughs: Sequence[Playthrough], grades: Grades) -> list[Transcript]:
    turns = (
        Transcript.Turn(reply=turn.reply, hit_token_limit=turn.hit_token_limit, findings=findings.values())
        for turn, _, findings in grades.turns
    )
    return [
        Transcript(
            result_index=result_index,
            scene_index=playthrough.scene_index,
            sample=playthrough.sample,
            scene=playthrough.scene,
            turns=itertools.islice(turns, len(playthrough.replies)),
        )
        for playthrough in playthroughs
    ]


def conclude(evaluation: Evaluation, checks: Sequence[Check], truncated: Sequence[str]) -> None:
    """Decides the verdicts and the best model. `truncated` has the labels of models whose window cut some scene."""
    severe = {check.name for check in checks if not check.is_mild}
    if evaluation.HasField("baseline"):
        for result in evaluation.results:
            if not result.error:
                verdicts.decide(result, severe)
                result.summary = summaries.summarize_result(result, severe)
                if result.judge.note:
                    evaluation.warnings.append(f"{result.label}: the judge's verdict: {result.judge.note}")
        if best := verdicts.best_result(evaluation):
            evaluation.best = best.submission_id
    if truncated:
        evaluation.warnings.append(
            f"some scenes outgrew max_input_tokens, so their first turns were not seen by {', '.join(truncated)}"
        )
    evaluation.summary = summaries.summarize(evaluation, severe)
