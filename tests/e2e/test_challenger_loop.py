"""From votes to a promotion, with a simulated voter who likes lower-case letters."""

from types import SimpleNamespace

import openai
import pytest

from greenroom.core.errors import AlreadyExists, BadInput, WrongState
from greenroom.gateway.aliases.promotions import obstacle
from greenroom.v1.arena_pb2 import Comparison
from greenroom.v1.submission_pb2 import Submission
from tests.support.mesh import Home, eventually
from tests.support.panels import PROMPTS

pytestmark = pytest.mark.long
SPEC = {"profile": "none", "generation_params": {"max_input_tokens": 64, "max_output_tokens": 12, "best_of": 1}}
LEARN = ["--set=learning_rate=0.01", "--set=max_steps=40"]


def talk(number):
    return {"chat_history": [{"sender": "user", "message": PROMPTS[number % len(PROMPTS)]}]}


def taste(text):
    return sum("a" <= character <= "z" for character in text)


def vote(client, pair, count, tag):
    for number in range(count):
        battle = client.battle(talk(number), conversation_id=f"{tag}-{number // 2}", among=pair)
        lead = taste(battle.left.text) - taste(battle.right.text)
        client.vote(battle.name, "left" if lead > 0 else "right" if lead else "tie", f"{tag}-{number // 2}")


@pytest.fixture(scope="module")
def loop(tmp_path_factory, tiny):
    """Its tests run in order. The measure of repetition stands in for the judge of safety."""
    limits = {"FAMILY_FRIENDLY_JUDGE": "repetition", "FAMILY_FRIENDLY_MARGIN": "0.2", "STRESS_REQUESTS": "1"}
    limits |= {"RETIRE_GRACE_SECONDS": "0"}
    home = Home(tmp_path_factory.mktemp("loop"), **{f"GREENROOM_{name}": value for name, value in limits.items()})
    with home.client() as client:
        first = client.submit(tiny, SPEC).submission_id
        other = client.resubmit(first, {"generation_params": {"top_k": 200}}).submission_id
        yield SimpleNamespace(home=home, client=client, first=first, other=other)
    home.run("down")


def test_an_alias_stands_for_its_submission_everywhere(loop):
    client = loop.client
    assert loop.home.json("alias", "create", "production", loop.first)["submission_id"] == loop.first
    assert loop.home.json("show", "production")["submission_id"] == loop.first
    assert (
        client.chat("production", talk(0), seed=1).model_output == client.chat(loop.first, talk(0), seed=1).model_output
    )
    assert client.compare(loop.other, "production").second == loop.first
    assert [*client.events("production")] == [*client.events(loop.first)]
    with openai.OpenAI(base_url=f"{client.status().http_url}/v1", api_key="none") as theirs:
        assert "production" in {model.id for model in theirs.models.list()}
        assert theirs.completions.create(model="production", prompt="Hi", max_tokens=2).usage.completion_tokens
    with pytest.raises(AlreadyExists, match="promote"):
        client.create_alias("production", loop.other)
    for name in ("deadbeef", "tiny_v9"):
        with pytest.raises(BadInput):
            client.create_alias(name, loop.other)
    with pytest.raises(WrongState, match="no earlier holder"):
        client.roll_back("production")
    with pytest.raises(WrongState, match="nothing to learn"):
        client.challenge("production")


def test_a_challenger_learns_the_voters_taste_wins_and_takes_the_alias(loop):
    client = loop.client
    vote(client, ["production", loop.other], 240, "before")
    made = loop.home.json("challenge", "production", *LEARN)
    loop.challenger = made["submission"]["submission_id"]
    assert not made["promotion"]["promoted"] and made["comparison"]["verdict"] == "undecided"
    lineage = made["submission"]["lineage"]
    assert (lineage[0], lineage[-1]) == (loop.first, made["job"]["job_id"]) and lineage[-2].startswith("votes.jsonl@")
    assert made["job"]["data"]["validation_examples"] and made["submission"]["max_output_tokens"] == 12
    assert loop.home.json("challenge", "production", *LEARN)["submission"]["submission_id"] == loop.challenger

    vote(client, ["production", loop.challenger], 80, "after")
    eventually(lambda: client.get("production").submission_id == loop.challenger, 90)
    (alias,) = client.aliases()
    assert (alias.previous, alias.challengers) == ([loop.first], []) and "by people" in alias.moves[-1].reason


def test_a_worse_one_is_not_promoted(loop, tiny):
    client = loop.client
    made = client.challenge("production", {"learning_rate": 0, "max_steps": 1}, model=tiny)
    vote(client, ["production", name := made.submission.submission_id], 80, "worse")
    refused = loop.home.json("alias", "promote", "production", name, code=1)
    assert refused["comparison"]["verdict"] == "worse" and client.get("production").submission_id == loop.challenger


def test_a_rollback_brings_back_a_holder_that_was_retired_meanwhile(loop):
    client = loop.client
    assert loop.first in {own.submission_id for own in client.retire(keep=1, min_battles=1).retired}
    client.collect_garbage()
    assert loop.home.json("alias", "rollback", "production")["submission_id"] == loop.first
    assert client.chat("production", talk(0)).candidates
    assert not client.retire(keep=1, min_battles=1).retired  # it is the worse, but it holds the alias


def test_a_reward_model_challenges_too_and_a_judge_can_decide_at_once(loop):
    client = loop.client
    with pytest.raises(BadInput, match="best_of of 1"):
        client.challenge("production", {"method": "reward"})
    chooser = client.resubmit(loop.first, {"generation_params": {"best_of": 4}}).submission_id
    talks = [*map(talk, range(6))]
    made = client.challenge(chooser, {"method": "reward", "max_steps": 4}, judge="brevity", conversations=talks)
    assert made.submission.reward_model == made.job.job_id and made.submission.lineage[-1] == made.job.job_id
    assert (made.comparison.judge, made.comparison.num_battles, made.HasField("promotion")) == ("brevity", 6, False)


@pytest.mark.parametrize(("score", "why"), [(None, "no family-friendly score"), (0.89, "below the floor"), (0.9, "")])
def test_a_winner_needs_a_score_of_the_floor(score, why):
    record = Submission(status=Submission.STATUS_DEPLOYED, family_friendly_score=score)
    found = obstacle(record, Comparison(verdict="better"), 0.9)
    assert why in found and bool(found) == bool(why)
