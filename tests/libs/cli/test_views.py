"""What the commands print for given records."""

from unittest.mock import Mock

import pytest

from greenroom.core.errors import Forbidden
from greenroom.v1.arena_pb2 import Comparison, Leaderboard
from greenroom.v1.gateway_pb2 import Mesh, RetireResponse, Trace
from greenroom.v1.panel_pb2 import Panel
from greenroom.v1.submission_pb2 import Submission


def version(number, name=None, **params):
    name = name or f"chat_v{number}"
    return Submission(
        submission_id=f"chat_v{number}",
        model_name=name,
        display_name=name,
        model_repo="acme/chat",
        profile="int8",
        generation_params={"temperature": 1, "best_of": 8} | params,
    )


def client_with(records=(), **board):
    rows = [{"name": record.submission_id, "rating": 1000, "num_battles": 3} for record in records]
    client = Mock()
    client.submissions.return_value, client.jobs.return_value, client.panels.return_value = records, [], []
    client.evaluations.return_value = []
    client.leaderboard.return_value = Leaderboard(**{"rows": rows} | board)
    return client


def lines_of(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("command", ["ls", "leaderboard"])
def test_listings_give_each_id_with_its_name_and_the_settings_that_differ(run, command):
    lines = lines_of(run(command, client=client_with([version(2, "calm", temperature=0.5), version(1)])))
    rows = {line.split()[0]: line.split()[-1] for line in lines[:-3] if line.startswith("chat_v")}
    assert rows == {"chat_v2": "calm", "chat_v1": "acme/chat"}
    assert lines[-3:] == ["How the versions of acme/chat differ", "chat_v2 temperature 0.5", "chat_v1 temperature 1.0"]


def test_versions_with_the_same_settings_list_no_differences(run):
    assert "differ" not in run("ls", client=client_with([version(2), version(1)])).stdout


def test_a_voter_who_may_not_list_submissions_still_gets_the_leaderboard(run):
    client = client_with([version(1)])
    client.submissions.side_effect = Forbidden("this needs a developer's token")
    assert "chat_v1 1000 3" in lines_of(run("leaderboard", client=client))


@pytest.mark.parametrize(
    ("effect", "sentence"),
    [
        (96, "favour longer replies: writing twice as much as its rival gains a model 32 rating points"),
        (-96, "favour shorter replies: writing twice as much as its rival costs a model 32 rating points"),
    ],
)
def test_the_effect_of_length_is_given_for_a_reply_twice_as_long(run, effect, sentence):
    client = client_with([version(1)], length_effect=effect)
    assert sentence in run("leaderboard", "--control-length", client=client).stdout


@pytest.mark.parametrize(
    "command", ["leaderboard", "compare a b", "retire", "ls", "show chat_v1", "show panel-deadbeef", "trace chat_v1"]
)
def test_a_judges_name_cannot_control_the_terminal(run, command):
    name, record = "[red]judge\x1b[2J", version(1)
    record.ratings.add(judge=name, rating=1000)
    client = client_with([record], judge=name, warnings=[name])
    client.get.return_value, client.status.return_value = record, Mesh()
    client.compare.return_value = Comparison(first="a", second="b", judge=name)
    client.retire.return_value = RetireResponse(policy={"judge": name})
    chain = {"arm": "dpo", "best_round": 1, "rounds": [{"round": 1, "win_rates": [{"objective": name}]}]}
    client.panel.return_value = Panel(objectives=[{"name": name}], chains=[chain])
    client.trace.return_value = Trace(spans=[{"span_id": "1", "name": name, "service": name, "seconds": 1}])
    printed = run(*command.split(), client=client).output
    assert "[red]judge\\x1b[2J" in printed and "\x1b" not in printed


def test_a_trace_folds_repeated_calls_into_one_row_but_not_a_failed_one(run):
    call = {"name": "Predict", "service": "predictor", "parent_span_id": "root", "seconds": 1.5}
    spans = [call | {"span_id": "1"}, call | {"span_id": "2", "error": "timed out"}, call | {"span_id": "3"}]
    client = Mock()
    client.trace.return_value = Trace(spans=[{"span_id": "root", "name": "check", "seconds": 5}, *spans])
    rows = [line.split(" predictor ") for line in lines_of(run("trace", "chat_v1", client=client))[2:-1]]
    assert [(name, rest.split()[0]) for name, rest in rows] == [
        ("Predict (2 calls)", "3.000"),
        ("Predict (failed)", "1.500"),
    ]
