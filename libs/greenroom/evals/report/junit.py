"""An evaluation as JUnit XML, for CI: a test suite for each candidate, and a test case for each check."""

from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from greenroom.core.formatting import describe_comparison
from greenroom.evals.report.models import candidates_of, counted, difference_of, preference_of
from greenroom.evals.report.spans import bracketed, printable
from greenroom.evals.summaries import percent
from greenroom.evals.verdicts import WORSE
from greenroom.v1.evaluation_pb2 import Evaluation

PASSED, FAILURE, ERROR, SKIPPED = "system-out", "failure", "error", "skipped"  # the element that a test case holds
COUNTS = {"failures": FAILURE, "errors": ERROR, "skipped": SKIPPED}
EXAMPLE_CHARACTERS = 500


class Outcome(NamedTuple):
    name: str
    element: str
    message: str
    details: str = ""


def render_junit(evaluation: Evaluation) -> str:
    root = Element("testsuites", name=evaluation.eval_id, time=f"{evaluation.seconds:.3f}")
    for result in (model.result for model in candidates_of(evaluation)):
        suite = SubElement(root, "testsuite", name=(label := printable(result.label)))
        properties = SubElement(suite, "properties")
        values = {"submission_id": result.submission_id, "baseline": evaluation.baseline, "verdict": result.verdict}
        for name, value in values.items():
            SubElement(properties, "property", name=name, value=value)
        for name, element, message, details in _outcomes(evaluation, result):
            case = SubElement(suite, "testcase", name=printable(name), classname=label)
            attributes = {} if element == PASSED else {"message": printable(message)}
            SubElement(case, element, attributes).text = printable(f"{message}\n{details}".strip())
    for parent in (root, *root):
        parent.set("tests", str(len(parent.findall(".//testcase"))))
        parent.attrib |= {name: str(len(parent.findall(f".//{element}"))) for name, element in COUNTS.items()}
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _outcomes(evaluation: Evaluation, result: Evaluation.Result) -> Iterator[Outcome]:
    has_baseline = evaluation.HasField("baseline")
    if result.error or not result.checks or (has_baseline and not result.verdict):
        yield Outcome("evaluation", ERROR, result.error or evaluation.error.message or "it has not ended")
        return
    for check in result.checks:
        yield _check_outcome(check, has_baseline)
    if result.HasField("judge"):
        yield Outcome("judge", _element(result.judge.verdict), f"{result.judge.verdict}: {preference_of(result.judge)}")
    elif evaluation.judge:
        yield Outcome("judge", SKIPPED, "there is no baseline to compare with")
    if result.HasField("people"):
        yield Outcome(
            "people", _element(result.people.verdict), f"{result.people.verdict}: {describe_comparison(result.people)}"
        )


def _check_outcome(check: Evaluation.Check, has_baseline: bool) -> Outcome:
    if not check.HasField("rate"):
        return Outcome(check.name, SKIPPED, "it could not be measured on any reply")
    message = f"{percent(check.rate)} of replies fail ({check.num_failing:,} of {check.num_replies:,})"
    if has_baseline and not check.HasField("upper"):
        return Outcome(check.name, SKIPPED, f"{message}, but it could not be compared with the baseline")
    if has_baseline:
        baseline = f"against {percent(check.baseline_rate)} of the baseline's"
        message = f"{check.verdict}: {message}, {baseline}; the difference is {difference_of(check)}"
    details = [f"{check.description}. Measured on {counted(check.num_scenes, 'scene')}.", check.note]
    for example in check.examples[:1]:
        details += [
            f"In {example.scene}, turn {example.turn}, the reply {example.finding.reason}.",
            f"User: {example.line}",
            "Reply: " + "".join(part.text for part in bracketed(example, EXAMPLE_CHARACTERS)),
        ]
    return Outcome(check.name, _element(check.verdict), message, "\n".join(filter(None, details)))


def _element(verdict: str) -> str:
    return FAILURE if verdict == WORSE else PASSED
