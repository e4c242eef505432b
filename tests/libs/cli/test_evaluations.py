"""What `eval` and `show` print of an evaluation, and how they exit."""

import json
import time
from unittest.mock import Mock

import pytest

from greenroom.cli import lookup
from greenroom.cli.views import progress
from greenroom.v1.evaluation_pb2 import WatchEvaluationResponse
from greenroom.v1.submission_pb2 import Submission
from tests.support.evaluation_records import EVAL_ID, candidate, evaluation, hostile, unplayed


def client_with(record):
    client = Mock()
    client.evaluate.return_value = client.evaluation.return_value = record
    client.transcripts.return_value, client.get.return_value = [], Submission(status="STATUS_INACTIVE")
    return client


def lines_of(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_the_verdict_comes_first_then_the_table_and_an_example_of_the_regression(run):
    judge, people = {"judge": "taste", "verdict": "better", "win_rate": 0.7}, {"win_ratio": 0.5}
    result = run("eval", "new", client=client_with(evaluation(candidate("new", judge=judge, people=people))))
    lines = lines_of(result)
    assert (result.exit_code, lines[0]) == (3, "Keep old: why.")
    assert lines[3:11] == [
        "replies failing baseline new",
        "loop 10% ✗ 40%",
        "refuses 2% 2%",
        "any check 12% 42%",
        "wins by judge - ✓ 70%",
        "wins by people - 50%",
        "latency 0.50 s 1.50 s",
        "verdict - worse",
    ]
    assert {"new new_v1", "No reply fails empty.", "Not measured: unsafe.", "reply Yes. «No no no no no»."} < {*lines}


@pytest.mark.parametrize(("count", "has_steps"), [(1, False), (10, True), (10, False), (64, False)])
def test_the_result_fits_100_columns_and_names_every_id(run, count, has_steps):
    steps = range(100 * count, 0, -100)
    results = [candidate(f"my-long-run/checkpoint-{step}", step=step if has_steps else None) for step in steps]
    shown = run("show", EVAL_ID, client=client_with(evaluation(*results)))
    assert max(map(len, shown.stdout.splitlines())) <= 100 and shown.stdout.count("✗ 40%") == count
    assert all(result.submission_id in shown.stdout for result in results)
    assert ("step baseline 100 200 300 400 500 600 700 800 900 1000" in lines_of(shown)) == has_steps


@pytest.mark.parametrize(
    ("record", "code", "expected"),
    [
        (evaluation(candidate("a", "better"), candidate("b"), best="a_v1"), 0, "`greenroom redeploy a_v1`"),
        (evaluation(candidate("a", "undecided"), candidate("b")), 0, "a is not shown to differ; it could fail loop"),
        (evaluation(candidate("a"), has_baseline=False), 0, "add --baseline"),
        (evaluation(candidate("a"), candidate("b"), warnings=["too few"]), 3, "warning: too few"),
        (evaluation(candidate("a"), unplayed("b"), status="STATUS_FAILED"), 1, "✗ 40%"),
        (evaluation(unplayed("a"), status="STATUS_CANCELLED"), 1, f"`greenroom retry {EVAL_ID}`"),
    ],
)
def test_the_exit_code_and_the_advice_follow_the_outcome(run, record, code, expected):
    result = run("eval", "a", client=client_with(record))
    assert result.exit_code == code and expected in result.stdout
    assert run("show", EVAL_ID, "--wait", client=client_with(record)).exit_code == code
    assert run("show", EVAL_ID, client=client_with(record)).exit_code == 0


def test_users_text_cannot_control_the_terminal(run):
    printed = run("show", EVAL_ID, client=client_with(hostile()[0])).stdout
    assert "\x1b" not in printed and "\x00" not in printed and "[red]x[/red]:smile:\\x1b[2J" in printed


def test_with_json_the_record_is_all_of_standard_output_and_the_files_are_written(run, tmp_path):
    files = ["--report", tmp_path / "r.html", "--junit", tmp_path / "r.xml"]
    result = run("eval", "new", "--json", *files, client=client_with(evaluation(candidate("new"))))
    assert json.loads(result.stdout)["eval_id"] == EVAL_ID
    assert {path.name for path in tmp_path.iterdir()} == {"r.html", "r.xml"}


def test_all_faults_are_reported_together_before_any_work(run, tmp_path):
    flags = ["--report", tmp_path / "no/r.html", "--junit", tmp_path, "--vary", "top_k", "--vary", "temprature=[1]"]
    result = run("eval", tmp_path / "gone", "--suite", tmp_path / "none.yaml", "--set=colour=red", *flags, "--json")
    fields = {fault["field"] for fault in json.loads(result.stdout)["error"]["faults"]}
    assert fields == {"--report", "--junit", "--vary", "vary.temprature", "candidates", "suite", "colour"}
    assert result.exit_code == 2 and not [*tmp_path.iterdir()]


def test_a_report_without_waiting_is_refused_with_the_command_that_writes_it(run, tmp_path):
    result = run("eval", "new", "--no-wait", "--report", tmp_path / "r.html")
    assert result.exit_code == 2 and "greenroom show ID --wait --report FILE" in result.stderr


def test_vary_takes_a_list_with_or_without_brackets(run):
    client = client_with(evaluation(candidate("new")))
    run("eval", "new", "--vary", "temperature=[0.7, 1]", "--vary", "formatter=a.yaml,null", client=client)
    assert client.evaluate.call_args.kwargs["vary"] == {"temperature": [0.7, 1], "formatter": ["a.yaml", None]}


def test_piped_progress_goes_on_while_the_server_is_silent(run, monkeypatch):
    state = {"progress": {"activity": "playing new", "done": 50, "total": 200}, "seconds_left": 240}
    running, client = evaluation(status="STATUS_RUNNING", **state), client_with(evaluation(candidate("new")))

    def watch(*_):
        yield WatchEvaluationResponse(evaluation=running)
        time.sleep(0.3)

    monkeypatch.setattr(progress, "HEARTBEAT_SECONDS", 0.02)
    client.evaluate.return_value, client.watch_evaluation = running, watch
    assert "playing new, 50 of 200, about 4 min left" in run("eval", "new", client=client).stderr


def test_the_default_submission_is_the_latest_that_is_not_inactive():
    statuses = {"new_v2": "STATUS_INACTIVE", "new_v1": "STATUS_DEPLOYED", "old_v1": "STATUS_DEPLOYED"}
    records = [Submission(submission_id=name, status=status) for name, status in statuses.items()]
    assert lookup.submission_or_latest(Mock(submissions=lambda: records), None) == "new_v1"
