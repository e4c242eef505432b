import re
from html.parser import HTMLParser

import pytest

from greenroom.evals.report.page import render_page
from tests.support.evaluation_records import candidate, evaluation, hostile, transcript, unplayed


class Page(HTMLParser):
    """Each element's tag, attributes and the text that directly follows its start."""

    def __init__(self, record, transcripts=()):
        super().__init__()
        self.html, self.elements = render_page(record, transcripts), []
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, "text": None, **dict(attributes)})

    def handle_data(self, data):
        if self.elements and self.elements[-1]["text"] is None:
            self.elements[-1]["text"] = data

    def all(self, tag, css_class=""):
        return [each for each in self.elements if each["tag"] == tag and css_class in each.get("class", "")]

    def scenes(self):
        return re.findall(r"<summary><b>scene (\d+)</b>", self.html)


def test_hostile_text_stays_text_and_nothing_is_loaded():
    page = Page(*hostile())
    assert not page.all("script") and len(page.all("style")) == 2 and "&lt;script&gt;alert(1)" in page.html
    assert not re.search("[\x00\x1b\ufffe]|url\\(|@import", page.html)
    assert all("src" not in each and each.get("href", "#").startswith("#") for each in page.elements)


def test_overlapping_spans_are_marked_by_code_point_with_their_checks_and_reasons():
    played = [transcript(-1, 0), transcript(0, 0, "🎻🎻 one two three!", ("loop", 3, 10), ("refuses", 7, 16))]
    marks = [(mark["text"], mark["title"]) for mark in Page(evaluation(candidate("new")), played).all("mark")[1:]]
    assert marks == [
        ("one ", "loop: fails loop"),
        ("two", "loop: fails loop; refuses: fails refuses"),
        (" three", "refuses: fails refuses"),
    ]


def test_a_span_at_the_end_of_a_long_reply_is_kept():
    page = Page(evaluation(candidate("new")), [transcript(0, 0, "a " * 50_000 + "BAD", ("loop", 100_000, 100_003))])
    assert page.all("mark")[-1]["text"] == "BAD" and len(page.html) < 50_000


def test_scenes_that_show_a_regression_come_first_and_each_failed_check_has_a_filter():
    played = [transcript(-1, scene) for scene in range(3)]
    played += [transcript(0, 0), transcript(0, 1, "No.", ("refuses", 0, 2)), transcript(0, 2, "La la", ("loop", 0, 5))]
    page = Page(evaluation(candidate("new")), played)
    assert page.scenes() == ["2", "1", "0"]
    assert [each["text"] for each in page.all("input")] == ["All turns", "loop", "refuses"]


def test_checkpoints_are_ordered_and_joined_by_step_and_keep_their_own_transcripts():
    record = evaluation(candidate("c-1000", step=1000), candidate("c-200", step=200))
    page = Page(record, [transcript(0, 0, "Late."), transcript(1, 0, "Early.")])
    assert [link["text"] for link in page.all("a") if "candidate" in link["href"]] == ["c-200", "c-1000"]
    assert page.all("line", "trend") and page.html.index("Early.") < page.html.index("Late.")
    assert not Page(evaluation(candidate("a"), candidate("b"))).all("line", "trend")


def test_many_scenes_are_capped_with_a_note_and_a_rare_fault_is_still_shown():
    played = [transcript(0, scene, "La la", ("loop", 0, 5)) for scene in range(2000)]
    page = Page(evaluation(candidate("new")), [*played, transcript(0, 2000, "No.", ("refuses", 0, 2))])
    assert len(page.scenes()) == 100 and "2000" in page.scenes() and "Showing 100 of 2,001 transcripts" in page.html


def test_the_page_of_64_wordy_candidates_stays_a_few_megabytes():
    record = evaluation(*(candidate(f"c{number}") for number in range(64)))
    played = (transcript(at, scene, "word " * 400, turns=20) for at in range(-1, 64) for scene in range(10))
    html = render_page(record, played)
    assert len(html) < 6e6 and html.count("Showing 12 of 20 turns") >= 64


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (evaluation(candidate("new"), has_baseline=False), "No baseline, no verdict"),
        (evaluation(candidate("new"), unplayed("big"), status="STATUS_FAILED"), "out of memory"),
        (evaluation(unplayed("big"), has_baseline=False, status="STATUS_FAILED", summary=""), "There is no verdict"),
    ],
)
def test_a_partial_evaluation_has_a_page(record, expected):
    assert expected in Page(record, [transcript(0, 0)]).html
