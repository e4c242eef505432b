"""From votes to a challenger, with a fake trainer."""

import pytest

from greenroom.core.errors import BadInput, WrongState
from tests.support.gateway import HELLO

pytestmark = pytest.mark.anyio


@pytest.fixture
def gateway(gateway):
    gateway.peers.scorer.fake.add_vote()
    return gateway


async def challenge(gateway, incumbent="production", **fields):
    return (await gateway.call("CreateChallenger", incumbent=incumbent, **fields))[-1].result


def held_votes(gateway):
    return [holder for holder in gateway.peers.storage.fake.holds if holder.startswith("challenges/")]


async def test_a_challenger_is_trained_on_the_votes_and_waits_for_people_to_decide(gateway):
    result = await challenge(gateway)
    (request,) = gateway.peers.requests["CreateTrainingJob"]
    assert (request.model, request.spec.method, request.spec.epochs) == (gateway.model, "dpo", 2)
    record = result.submission
    assert (record.status, record.generation_params.top_k) == (record.STATUS_DEPLOYED, 1)
    assert record.lineage == ["tiny_v1", result.job.job_id]
    assert (result.comparison.verdict, result.promotion.promoted) == ("undecided", False)
    assert [entry.submission_id for entry in (await gateway.alias()).challengers] == ["trained_v1"]
    assert not held_votes(gateway)


async def test_a_challenger_that_wins_before_a_judge_takes_the_alias_at_once(gateway):
    gateway.peers.scorer.fake.verdicts["trained_v1"] = "better"
    result = await challenge(gateway, judge="brevity", conversations=[HELLO])
    (battle,) = gateway.peers.requests["JudgeBattles"][-1].battles
    assert {battle.left.submission_id, battle.right.submission_id} == {"tiny_v1", "trained_v1"}
    assert (result.promotion.promoted, result.comparison.judge) == (True, "brevity")
    alias = await gateway.alias()
    assert (alias.submission_id, alias.previous, alias.challengers) == ("trained_v1", ["tiny_v1"], [])


async def test_challenging_a_submission_by_its_id_moves_no_alias(gateway):
    gateway.peers.scorer.fake.verdicts["trained_v1"] = "better"
    result = await challenge(gateway, "tiny_v1", judge="brevity", conversations=[HELLO])
    assert not result.HasField("promotion") and (await gateway.alias()).submission_id == "tiny_v1"


async def test_a_finished_challenge_trains_again_only_on_new_votes(gateway):
    made = [await challenge(gateway), await challenge(gateway)]
    gateway.peers.scorer.fake.add_vote()
    made.append(await challenge(gateway))
    assert [result.submission.submission_id for result in made] == ["trained_v1", "trained_v1", "trained_v2"]


async def test_a_challenger_identical_to_the_target_is_torn_down(gateway):
    gateway.peers.quantizer.fake.rounds_all_alike = True
    await gateway.call("CreateAlias", alias_id="staging", submission=await gateway.submit())
    with pytest.raises(WrongState, match="once quantized, its weights are the same"):
        await challenge(gateway, "staging")
    assert await gateway.status("trained_v1") == "torndown"
    assert not any(alias.challengers for alias in (await gateway.call("ListAliases")).aliases)


async def test_a_challenger_that_cannot_be_deployed_fails_the_challenge(gateway):
    gateway.peers.fail("Quantize", WrongState("broken"))
    with pytest.raises(WrongState, match="trained_v1 has failed at quantize: broken"):
        await challenge(gateway)


async def test_a_challenge_that_cannot_succeed_trains_nothing(gateway):
    await gateway.act("Deactivate", await gateway.submit())
    with pytest.raises(WrongState, match="to be challenged it must be deployed"):
        await challenge(gateway, "tiny_v2")
    gateway.peers.fail("DescribeJudge", BadInput("no such judge"))
    with pytest.raises(BadInput, match="no such judge"):
        await challenge(gateway, judge="typo")
    gateway.peers.scorer.fake.votes.clear()
    with pytest.raises(WrongState, match="nothing to learn"):
        await challenge(gateway)
    assert not gateway.peers.trainer.fake.jobs
