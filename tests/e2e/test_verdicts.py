"""Votes count once and under their source source, and aliases and retirement act on the right ones."""

import itertools
import json
from types import SimpleNamespace

import pytest

from greenroom.client import BadInput, WrongState
from greenroom.v1.arena_pb2 import Battle
from tests.support.endpoint import Refusal, says
from tests.support.mesh import HELLO, eventually

REPLIES = {"short": "Hi.", "middling": "Hello to you.", "long": "Hello there, and welcome to the lighthouse."}


def by_length(body):
    """A judge whose rubric is "Be long." or "Be short."."""
    shown, wants_long = json.loads(body["messages"][1]["content"]), "Be long." in body["messages"][0]["content"]
    return says(json.dumps({"winner": "A" if (len(shown["A"]) > len(shown["B"])) == wants_long else "B"}))


@pytest.fixture
def mesh(new_home, provider):
    """Three endpoints, which need no weights: `short_v1`, `middling_v1` and `long_v1`."""
    scoring = {"family_friendly_judge": "repetition", "family_friendly_margin": 0.5}
    home = new_home(in_process=True, allowed_endpoints=provider.url, stress_requests=1, **scoring)
    mesh = SimpleNamespace(home=home, client=home.client())

    def restart(rubric="", **settings):
        judges = {"strict": {"url": provider.url, "model": "judge", "rubric": rubric}} if rubric else {}
        home.configure(judges=judges, **settings)
        home.stop()
        mesh.client = home.client()

    mesh.restart = restart
    provider.serve("judge", by_length)
    for name, text in REPLIES.items():
        mesh.client.submit(provider.serve(name, lambda body, text=text: says(text)))
    return mesh


def wins(winner, loser, count, judge="", first=0):
    sides = {"left": {"submission_id": winner}, "right": {"submission_id": loser}, "winner": Battle.WINNER_LEFT}
    return [
        Battle(name=f"battles/{winner}-{loser}-{judge}-{n}", judge=judge, **sides) for n in range(first, first + count)
    ]


def test_the_model_of_an_alias_stays_in_service_and_a_rollback_skips_a_torn_down_one(mesh):
    client = mesh.client
    client.create_alias("production", "short_v1")
    for withdraw, name in itertools.product((client.deactivate, client.teardown), ("production", "short_v1")):
        with pytest.raises(WrongState, match="the alias production points to short_v1"):
            withdraw(name)
    assert client.chat("production", HELLO).model_output == "Hi."

    client.import_votes(wins("middling_v1", "short_v1", 30) + wins("long_v1", "middling_v1", 30))
    for name in ("middling_v1", "long_v1"):
        assert client.promote("production", client.score(name).submission_id).promoted
    client.teardown("middling_v1")
    assert client.roll_back("production").submission_id == "short_v1"


def test_retirement_uses_the_judges_current_rubric(mesh):
    pair = ["short_v1", "long_v1"]
    mesh.restart("Be long.")
    old_title = mesh.client.run_arena(pair, judge="strict", limit=16).judge
    assert [retired.submission_id for retired in mesh.client.retire(min_battles=5, dry_run=True).retired] == [
        "short_v1"
    ]

    mesh.restart("Be short.", retire_keep="1", retire_judge="strict", retire_min_battles="5")
    client = mesh.client
    assert not client.retire(judge="strict").retired and not client.retire().retired
    assert not client.status().failing_loops
    title = client.run_arena(pair, judge="strict", limit=16).judge
    assert client.leaderboard(judge="strict").judge == title != old_title
    assert client.leaderboard(judge=old_title).rows[0].name == "long_v1"
    mesh.restart("Be short.")
    eventually(lambda: mesh.client.get("long_v1").HasField("teardown_time"))
    assert not mesh.client.get("short_v1").HasField("teardown_time")


def test_status_and_doctor_show_a_loop_that_fails(mesh):
    mesh.restart(retire_keep="1", retire_judge="mistyped")
    [loop] = eventually(lambda: mesh.home.json("status")["failing_loops"])
    assert (loop["service"], loop["name"]) == ("gateway", "retirement") and "mistyped" in loop["error"]
    assert "retirement, in the gateway, has failed" in mesh.home.run("status").stdout
    mesh.home.configure(HF_HUB_OFFLINE="1")
    assert "no judge called mistyped" in mesh.home.spawn("doctor").communicate()[0]


def test_a_run_that_was_cut_short_is_finished_by_its_repeat_and_no_battle_counts_twice(mesh, provider):
    calls = itertools.count()

    def failing_later(body):
        if next(calls) >= 20:
            raise Refusal(503)
        return says(REPLIES["long"])

    provider.serve("long", failing_later)
    run = ("arena", "run", "short_v1", "long_v1", "--judge", "brevity")
    assert mesh.home.json(*run, code=1)["num_battles"] == 20
    provider.serve("long", lambda body: says(REPLIES["long"]))
    for already_played in (20, 60):
        played = mesh.home.json(*run)
        assert (played["num_battles"], played["already_played"], played["failed"]) == (60, already_played, 0)
        assert mesh.client.leaderboard().num_votes == 60


def test_one_vote_of_another_source_hides_nothing(mesh):
    client, home = mesh.client, mesh.home
    client.run_arena(["short_v1", "long_v1"], judge="brevity", limit=20)
    client.run_arena(["middling_v1", "long_v1"], judge="repetition", limit=2)
    client.vote(client.battle(HELLO, among=["middling_v1", "long_v1"]).name, "tie", "ada")

    board = home.json("leaderboard")
    assert [(source["judge"], source["num_votes"]) for source in board["sources"]] == [
        ("people", 1),
        ("repetition", 2),
        ("brevity", 20),
    ]
    assert (board["judge"], board["num_votes"], len(board["rows"])) == ("people", 1, 3)
    assert [(row["name"], row["num_wins"]) for row in board["sources"][2]["rows"]] == [("short_v1", 20), ("long_v1", 0)]
    assert all(title in home.run("leaderboard").stdout for title in ("1 vote by people", "20 votes by brevity"))

    assert (client.get("short_v1").rated_by, client.get("short_v1").num_battles) == ("brevity", 20)
    assert [(source.judge, source.num_battles) for source in client.get("long_v1").ratings] == [
        ("people", 1),
        ("repetition", 2),
        ("brevity", 20),
    ]
    verdict = client.compare("short_v1", "long_v1")
    assert (verdict.verdict, verdict.judge) == ("better", "brevity")
    both = client.compare("middling_v1", "long_v1")
    assert [(source.judge, source.num_battles) for source in (both, *both.others)] == [("people", 1), ("repetition", 2)]

    shown = home.run("compare", "short_v1", "long_v1").stdout.split()
    assert " ".join(shown).count("the 20 that it won") == " ".join(shown).count("the 20 that it lost") == 1


def test_retire_says_why_a_model_that_is_worse_stays(mesh):
    mesh.client.import_votes(wins("long_v1", "short_v1", 30))
    assert "short_v1 is worse than long_v1, and stays: it has 30 battles" in mesh.home.run("retire", "--dry-run").stdout
    mesh.client.create_alias("production", "short_v1")
    assert [spared.reason for spared in mesh.client.retire(min_battles=5).spared] == [
        "the alias production points to it"
    ]


def test_an_import_is_all_or_nothing(new_home, tmp_path):
    home = new_home(in_process=True)
    rows = [{"left": "a", "right": "b", "winner": "left", "left_text": "Hi", "right_text": "Ho"} for _ in range(6000)]
    rows[5500]["left_text"] = "Hi \ud83d"
    (votes := tmp_path / "votes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for command in (("votes", "import", votes), ("leaderboard", "--votes", votes)):
        assert "line 5501" in home.run(*command, code=2).stderr

    with home.client() as client:
        too_many_models = [battle for n in range(1000) for battle in wins("a", f"model {n}", 1)]
        for faulty, problem in ((too_many_models, "over 1000"), (wins("a", "a", 1), "two different models")):
            with pytest.raises(BadInput, match=problem):
                client.import_votes(wins("a", "b", 5000) + faulty)
        assert client.leaderboard().num_votes == 0
        assert client.import_votes(wins("a", "b", 5001) * 2).imported == 5001


def test_imported_votes_are_attributed_to_the_judge_that_the_file_names(new_home, tmp_path):
    home, votes = new_home(in_process=True), tmp_path / "votes.csv"
    votes.write_text("model_a,model_b,winner,judge\na,b,model_a,arena_user_7\n" + "a,b,model_b,gpt-4\n" * 2)
    home.run("votes", "import", votes)
    for board in (home.json("leaderboard"), home.json("leaderboard", "--votes", votes)):
        assert [(source["judge"], source["num_votes"]) for source in board["sources"]] == [("people", 1), ("gpt-4", 2)]
        assert board["rows"][0]["name"] == "a"

    votes.write_text("model_a,model_b,winner,judge\na,b,model_a,kestrel\n")
    assert "--judge people" in home.run("votes", "import", votes, code=2).stderr
    assert home.json("votes", "import", votes, "--judge", "people")["imported"] == 1
