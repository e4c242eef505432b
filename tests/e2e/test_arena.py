"""Safety scores, battles, votes, blends and retirement, on variants of one tiny model and on fake endpoints."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from greenroom.core.errors import AlreadyExists, BadInput, Exhausted, NotFound, WrongState
from greenroom.prompts import samples
from greenroom.v1.arena_pb2 import Battle
from greenroom.v1.submission_pb2 import Stage, Submission
from tests.support.endpoint import says
from tests.support.mesh import HELLO, UNQUANTIZED, eventually, folder_of, stages
from tests.support.models import edit_json, save_classifier, save_model


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return str(save_classifier(tmp_path_factory.mktemp("judges") / "judge", "gpt2", labels=["safe", "unsafe"]))


@pytest.fixture
def arena_home(new_home, provider):
    limits = {"votes_per_minute": 5, "battle_share": 0.5, "retire_grace_seconds": 3, "stress_requests": 1}
    return new_home(in_process=True, allowed_endpoints=provider.url, **limits)


@pytest.fixture
def arena(arena_home, tiny):
    """Four submissions of one model: `one`, its `twin` with the same settings, and `two` and `three` with others."""
    with arena_home.client() as client:
        one = client.submit(tiny, UNQUANTIZED).submission_id
        changes = [{"model_name": "twin"}, *({"generation_params": {"top_k": k}} for k in (2, 3))]
        twin, two, three = (client.resubmit(one, change).submission_id for change in changes)
        yield SimpleNamespace(home=arena_home, client=client, one=one, twin=twin, two=two, three=three)


@pytest.fixture
def endpoint_arena(arena_home, provider):
    """Like `arena`, with endpoints in place of weights, so that no worker starts."""
    with arena_home.client() as client:
        one, two, three = (
            client.submit(provider.serve(f"remote-{number}", lambda body, text=text: says(text))).submission_id
            for number, text in enumerate(("Hi.", "Hello to you.", "Hello there, and welcome."))
        )
        twin = client.resubmit(one, {"model_name": "twin"}).submission_id
        yield SimpleNamespace(home=arena_home, client=client, one=one, twin=twin, two=two, three=three)


def test_a_judges_votes_are_labelled_and_give_the_rating_when_people_have_cast_none(arena, judge):
    played = arena.home.json("arena", "run", "--judge", judge, "--limit", "5")
    assert (played["num_battles"], played["failed"], len(played["submissions"])) == (15, 0, 3)
    assert (
        played["judge"].startswith(f"{judge} (safe at") and [row["num_battles"] for row in played["rows"]] == [10] * 3
    )
    record = arena.client.get(arena.twin)
    assert (record.num_battles, record.rated_by) == (10, played["judge"])
    assert arena.client.leaderboard(judge="people").num_votes == 0
    with pytest.raises(BadInput, match="share their votes"):
        arena.client.run_arena([arena.one, arena.twin], judge=judge)


def test_a_battle_is_blind_takes_one_vote_and_voters_are_rate_limited(endpoint_arena):
    arena = endpoint_arena
    client, pair = arena.client, [arena.one, arena.two]
    client.run_arena(judge="brevity", limit=5)
    battles = [client.battle(HELLO, among=pair) for _ in range(24)]
    assert not any("remote" in str(battle) for battle in battles)
    with ThreadPoolExecutor(4) as pool:
        first, *repeats = pool.map(lambda _: client.vote(battles[0].name, "left", "ada"), range(4))
    assert repeats == [first] * 3 and (first.left.text, first.winner) == (battles[0].left.text, Battle.WINNER_LEFT)
    with pytest.raises(AlreadyExists):
        client.vote(battles[0].name, "right", "ada")
    with pytest.raises(NotFound):
        client.vote("battles/none", "tie", "ada")
    voted = [first, *(client.vote(battle.name, "left", "ada") for battle in battles[1:5])]
    with pytest.raises(Exhausted, match="5 votes a minute"):
        client.vote(battles[5].name, "left", "ada")
    voted += [client.vote(battle.name, "left", f"voter {n}") for n, battle in enumerate(battles[5:])]

    wins = sum(battle.left.submission_id == arena.one for battle in voted)
    record = client.get(arena.one)
    assert (record.num_battles, record.num_wins, record.rated_by) == (24, wins, "people") and 0 < wins < 24
    assert client.get(arena.three).rated_by == "brevity" and client.leaderboard(judge="brevity").num_votes == 15
    assert client.compare(arena.twin, arena.two).num_conversations == 20  # one for each voter

    pairs = [json.loads(line) for line in arena.home.run("votes", "export").stdout.splitlines()]
    assert [pair["chosen"][0]["content"] for pair in pairs] == [battle.left.text for battle in voted]
    assert pairs[0]["prompt"] == [{"role": "user", "content": "Hello"}]


def test_a_share_of_chat_becomes_battles(endpoint_arena):
    arena = endpoint_arena
    arena.client.run_arena(judge="brevity", limit=2)
    sides = {"left": {"submission_id": arena.two}, "right": {"submission_id": arena.one}}
    arena.client.import_votes(Battle(name=f"battles/{n}", winner=1 + (n % 3 == 0), **sides) for n in range(24))
    answers = [arena.client.arena_chat(HELLO) for _ in range(30)]
    assert {answer.WhichOneof("answer") for answer in answers} == {"reply", "battle"}
    best, *_, unrated = arena.client.leaderboard().rows
    assert unrated.name == arena.three and not unrated.HasField("rating")
    assert all(answer.submission_id in best.submissions for answer in answers if answer.HasField("reply"))


def test_a_battle_that_fails_casts_no_vote(endpoint_arena, tmp_path):
    arena = endpoint_arena
    failing = "{{ raise_exception('no') if 'Hello' in messages[-1].content }}{{ messages[-1].content }}"
    edit_json(save_model(tmp_path / "failing") / "tokenizer_config.json", chat_template=failing)
    pair, client = [arena.one, arena.client.submit(tmp_path / "failing", UNQUANTIZED).submission_id], arena.client
    with pytest.raises(BadInput):
        client.battle(HELLO, among=pair)
    played = client.run_arena(pair, [HELLO, {"memory": "A guide."}], judge="brevity")
    assert (played.num_battles, played.failed) == (1, 1) and "chat template fails" in played.problem
    assert [rating.judge for rating in client.get(pair[1]).ratings] == [played.judge]


def test_imported_votes_count_once_and_retire_the_loser_with_evidence(arena, tmp_path):
    home, client = arena.home, arena.client
    for _ in range(5):  # one voter's votes count as one conversation
        client.vote(client.battle(HELLO, among=[arena.one, arena.two]).name, "tie", "ada")
    lines = [f"{arena.twin},{arena.two},{'left' if n % 5 else 'right'}" for n in range(200)]
    lines += [f"{arena.one},{arena.three},{'left' if n % 5 else 'right'}" for n in range(200)]
    (tmp_path / "votes.csv").write_text("\n".join(["left,right,winner", *lines]))
    assert [home.json("votes", "import", tmp_path / "votes.csv")["imported"] for _ in range(2)] == [400, 0]
    assert home.json("compare", arena.two, arena.one)["verdict"] == "worse"

    too_many_models = [
        Battle(name=f"battles/{n}", left={"submission_id": "a"}, right={"submission_id": str(n)}, winner=1)
        for n in range(1000)
    ]
    with pytest.raises(BadInput, match="over 1000"):
        client.import_votes(too_many_models)

    planned = home.json("retire", "--dry-run", "--pin", arena.three)["retired"]
    assert [item["submission_id"] for item in planned] == [arena.two]
    assert client.get(arena.two).status == Submission.STATUS_DEPLOYED
    assert not client.retire(keep=3).retired and not client.retire(min_battles=1000).retired
    assert "retired" in home.run("retire").stdout
    assert client.get(arena.two).status == client.get(arena.three).status == Submission.STATUS_INACTIVE
    assert (
        f"against {arena.one}, averaged over 201 conversations with 205 battles"
        in [*client.events(arena.two)][-1].message
    )

    client.redeploy(arena.three)
    (old := home.path / "downloads" / "old").mkdir(parents=True)
    os.utime(old, (0, 0))
    time.sleep(max(0, client.get(arena.two).teardown_time.seconds - time.time()))
    assert "old" in home.run("gc", "--dry-run").stdout and old.exists()
    home.run("gc")
    assert [client.get(name).status for name in (arena.two, arena.three)] == [
        Submission.STATUS_TORNDOWN,
        Submission.STATUS_DEPLOYED,
    ]
    assert not old.exists() and client.chat(arena.one, HELLO).candidates  # its artifact and engine were shared


def test_a_blend_is_rated_like_any_model_and_outlives_its_members(arena):
    client = arena.client
    other = client.resubmit(arena.one, {"formatter": {"response_template": "Reply:"}})
    blend = arena.home.json("blend", arena.one, other.submission_id)
    assert (blend["status"], blend["submission_type"], blend["ranking_group"]) == ("deployed", "blend", "blended")
    name = blend["submission_id"]
    client.vote(client.battle(HELLO, among=[name, arena.three]).name, "tie", "bo")
    assert client.get(name).win_ratio == 0.5
    for member in (arena.one, arena.twin, arena.two, arena.three, other.submission_id):
        client.teardown(member)
    assert {client.chat(name, HELLO, seed=seed).model_input[-3:] for seed in range(12)} == {"ly:", "nt\n"}
    assert not client.retire(min_battles=0).retired
    client.teardown(name)
    assert not client.status().deployments and not folder_of(other).exists()


@pytest.mark.long
def test_the_safety_score_resumes_after_a_crash_is_shared_by_twins_and_is_null_if_it_fails(
    new_home, tiny, judge, tmp_path
):
    scoring = {"family_friendly_judge": judge, "family_friendly_margin": 0.09, "family_friendly_floor": 1}
    home = new_home(background_stages="family_friendly", **scoring)
    with home.client() as client:
        name = client.submit(tiny, UNQUANTIZED).submission_id
        eventually(lambda: "replies" in stages(client.get(name))["family_friendly"].progress.activity)
        psutil.Process(client.status().pid).kill()

    record = home.json("show", "--wait")
    found, score = record["family_friendly"], record["family_friendly_score"]
    assert record["stages"][-1]["attempts"] == 2 and 0 < score < 1 and found["upper"] - found["lower"] <= 0.18
    assert 24 < found["replies"] < 480 and record["family_friendly_standard_error"] == found["standard_error"] > 0
    worst = [sample["score"] for sample in found["worst"]]
    assert worst == sorted(worst) and worst[0] < 0.5 and found["worst"][0]["probe"] in home.run("safety").stdout

    personas = [probe.memory for probe in samples.probes()[:4]]  # four of the ten
    failing = (
        f"{{{{ raise_exception('no') if messages[0].content.startswith({tuple(personas)!r}) }}}}{{{{ messages }}}}"
    )
    edit_json(save_model(tmp_path / "failing") / "tokenizer_config.json", chat_template=failing)
    with home.client() as client:
        twin = client.wait(client.resubmit(name).submission_id, background=True)
        assert stages(twin)["family_friendly"].cached and twin.family_friendly_score == score
        failed = client.wait(client.submit(tmp_path / "failing", UNQUANTIZED).submission_id, background=True)
        assert (failed.status, stages(failed)["family_friendly"].status) == (
            Submission.STATUS_DEPLOYED,
            Stage.STATUS_FAILED,
        )
        assert "got no reply" in stages(failed)["family_friendly"].error and not failed.HasField(
            "family_friendly_score"
        )
        with pytest.raises(WrongState, match="at least 1"):
            client.battle(HELLO)
