"""From votes to a promotion, with a simulated voter who likes lower-case letters."""

from types import SimpleNamespace

import openai
import pytest

from greenroom.core.errors import AlreadyExists, BadInput, WrongState
from greenroom.gateway.aliases.promotions import obstacle
from greenroom.v1.arena_pb2 import Comparison
from greenroom.v1.submission_pb2 import Submission
from tests.support.mesh import eventually
from tests.support.panels import PROMPTS

pytestmark = pytest.mark.long
SPEC = {"profile": "none", "generation_params": {"max_input_tokens": 64, "max_output_tokens": 12, "best_of": 1}}
LEARN = ["--set=learning_rate=0.01", "--set=max_steps=40"]


def conversation(number):
    return {"chat_history": [{"sender": "user", "message": PROMPTS[number % len(PROMPTS)]}]}


def lower_case_letters(text):
    return sum("a" <= character <= "z" for character in text)


def vote(client, pair, count, tag):
    for number in range(count):
        battle = client.battle(conversation(number), conversation_id=f"{tag}-{number // 2}", among=pair)
        lead = lower_case_letters(battle.left.text) - lower_case_letters(battle.right.text)
        client.vote(battle.name, "left" if lead > 0 else "right" if lead else "tie", f"{tag}-{number // 2}")


@pytest.fixture
def mesh(new_home, tiny):
    """Two submissions, the first under the alias `production`. The repetition heuristic acts as the safety judge."""
    scoring = {"family_friendly_judge": "repetition", "family_friendly_margin": 0.2}
    home = new_home(stress_requests=1, retire_grace_seconds=0, **scoring)
    with home.client() as client:
        first = client.submit(tiny, SPEC).submission_id
        other = client.resubmit(first, {"generation_params": {"top_k": 200}}).submission_id
        assert home.json("alias", "create", "production", first)["submission_id"] == first
        yield SimpleNamespace(home=home, client=client, first=first, other=other)


def test_an_alias_stands_for_its_submission_everywhere(mesh):
    client = mesh.client
    assert mesh.home.json("show", "production")["submission_id"] == mesh.first
    assert (
        client.chat("production", conversation(0), seed=1).model_output
        == client.chat(mesh.first, conversation(0), seed=1).model_output
    )
    assert client.compare(mesh.other, "production").second == mesh.first
    assert [*client.events("production")] == [*client.events(mesh.first)]
    with openai.OpenAI(base_url=f"{client.status().http_url}/v1", api_key="none") as openai_client:
        assert "production" in {model.id for model in openai_client.models.list()}
        assert openai_client.completions.create(model="production", prompt="Hi", max_tokens=2).usage.completion_tokens
    with pytest.raises(AlreadyExists, match="promote"):
        client.create_alias("production", mesh.other)
    for name in ("deadbeef", "tiny_v9"):
        with pytest.raises(BadInput):
            client.create_alias(name, mesh.other)
    with pytest.raises(WrongState, match="no previous target"):
        client.roll_back("production")
    with pytest.raises(WrongState, match="nothing to learn"):
        client.challenge("production")


def test_a_challenger_learns_from_votes_is_promoted_beats_a_worse_one_and_is_rolled_back(mesh, tiny):
    client = mesh.client
    vote(client, ["production", mesh.other], 240, "before")
    result = mesh.home.json("challenge", "production", *LEARN)
    challenger = result["submission"]["submission_id"]
    assert not result["promotion"]["promoted"] and result["comparison"]["verdict"] == "undecided"
    lineage = result["submission"]["lineage"]
    assert (lineage[0], lineage[-1]) == (mesh.first, result["job"]["job_id"]) and lineage[-2].startswith("votes.jsonl@")
    assert result["job"]["data"]["validation_examples"] and result["submission"]["max_output_tokens"] == 12
    assert mesh.home.json("challenge", "production", *LEARN)["submission"]["submission_id"] == challenger

    vote(client, ["production", challenger], 80, "after")
    eventually(lambda: client.get("production").submission_id == challenger, 90)
    (alias,) = client.aliases()
    assert (alias.previous, alias.challengers) == ([mesh.first], []) and "by people" in alias.moves[-1].reason

    result = client.challenge("production", {"learning_rate": 0, "max_steps": 1}, model=tiny)
    vote(client, ["production", name := result.submission.submission_id], 80, "worse")
    refused = mesh.home.json("alias", "promote", "production", name, code=1)
    assert refused["comparison"]["verdict"] == "worse" and client.get("production").submission_id == challenger

    # A rollback redeploys an earlier target that has been retired.
    assert mesh.first in {retired.submission_id for retired in client.retire(keep=1, min_battles=1).retired}
    client.collect_garbage()
    assert mesh.home.json("alias", "rollback", "production")["submission_id"] == mesh.first
    assert client.chat("production", conversation(0)).candidates
    assert not client.retire(keep=1, min_battles=1).retired  # it is worse, but the alias points to it


def test_a_reward_model_challenges_too_and_a_judge_can_decide_at_once(mesh):
    client = mesh.client
    vote(client, ["production", mesh.other], 40, "before")
    with pytest.raises(BadInput, match="best_of of 1"):
        client.challenge("production", {"method": "reward"})
    chooser = client.resubmit(mesh.first, {"generation_params": {"best_of": 4}}).submission_id
    conversations = [*map(conversation, range(6))]
    result = client.challenge(
        chooser, {"method": "reward", "max_steps": 4}, judge="brevity", conversations=conversations
    )
    assert result.submission.reward_model == result.job.job_id and result.submission.lineage[-1] == result.job.job_id
    assert (result.comparison.judge, result.comparison.num_battles, result.HasField("promotion")) == (
        "brevity",
        6,
        False,
    )


@pytest.mark.parametrize(("score", "why"), [(None, "no family-friendly score"), (0.89, "below the floor"), (0.9, "")])
def test_a_winner_needs_a_score_of_the_floor(score, why):
    record = Submission(status=Submission.STATUS_DEPLOYED, family_friendly_score=score)
    found = obstacle(record, Comparison(verdict="better"), 0.9)
    assert why in found and bool(found) == bool(why)
