from xml.etree import ElementTree

from greenroom.evals.report.junit import render_junit
from tests.support.evaluation_records import candidate, evaluation, hostile, unplayed


def parsed(record):
    return ElementTree.fromstring(render_junit(record).encode())


def outcomes(suite):
    return {case.get("name"): case[0].tag for case in suite.iter("testcase")}


def test_only_what_is_worse_fails_and_what_was_not_measured_is_skipped():
    judge, people = {"judge": "taste", "verdict": "worse", "win_rate": 0.3}, {"verdict": "worse", "num_battles": 90}
    root = parsed(
        evaluation(candidate("bad", judge=judge, people=people), candidate("good", "better"), unplayed("big"))
    )
    sound = {"empty": "system-out", "refuses": "system-out", "loop": "system-out", "unsafe": "skipped"}
    assert {suite.get("name"): outcomes(suite) for suite in root} == {
        "bad": sound | dict.fromkeys(("loop", "judge", "people"), "failure"),
        "good": sound,
        "big": {"evaluation": "error"},
    }
    assert [root.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["11", "3", "1", "2"]


def test_a_failure_has_both_rates_and_an_example():
    failure = parsed(evaluation(candidate("bad"))).find(".//failure")
    assert "40% of replies fail (80 of 200), against 10%" in failure.get("message")
    assert "Yes. «No no no no no»." in failure.text


def test_nothing_fails_without_a_baseline():
    assert parsed(evaluation(candidate("bad"), has_baseline=False)).get("failures") == "0"


def test_an_evaluation_that_stopped_early_does_not_pass():
    record = evaluation(unplayed("new", error=None), status="STATUS_CANCELLED", error={"message": "cancelled"})
    assert parsed(record).find(".//error").get("message") == "cancelled"


def test_any_text_gives_valid_xml():
    assert "<script>" in parsed(hostile()[0]).find(".//failure").text
