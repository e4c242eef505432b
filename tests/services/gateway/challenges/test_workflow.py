"""From votes to a challenger, with a fake trainer."""

import asyncio

import pytest

from greenroom.core.aio.tasks import cancel_and_wait
from greenroom.core.errors import BadInput, Exhausted, Fault, NotFound, Unavailable, WrongState
from greenroom.gateway.auth.identity import CALLER, Caller
from greenroom.v1.access_pb2 import ROLE_DEVELOPER
from tests.support.gateway import HELLO, reached

pytestmark = pytest.mark.anyio


@pytest.fixture
async def gateway(gateway):
    """The alias `production` points to tiny_v1, and there is one vote."""
    await gateway.call("CreateAlias", alias_id="production", submission=await gateway.submit_scored(top_k=1))
    gateway.peers.scorer.fake.add_vote()
    return gateway


async def challenge(gateway, incumbent="production", **fields):
    return (await gateway.call("CreateChallenger", incumbent=incumbent, **fields))[-1].result


async def interrupt_at(gateway, rpc, **fields):
    """Starts a challenge, and cancels the call when the challenge reaches an RPC. Returns the pause that holds it."""
    pause = gateway.peers.pause(rpc)
    call = asyncio.create_task(challenge(gateway, **fields))
    await reached(pause)
    await cancel_and_wait(call)
    return pause


async def wait_for_a_challenger(gateway):
    async with asyncio.timeout(30):
        while not (await gateway.alias()).challengers:
            await asyncio.sleep(0.02)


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


@pytest.mark.parametrize("rpc", ["CreateTrainingJob", "WatchJob", "Quantize"])
async def test_repeating_an_interrupted_challenge_after_a_new_vote_trains_no_second_job(gateway, rpc):
    pause = await interrupt_at(gateway, rpc)
    gateway.peers.scorer.fake.add_vote()
    repeat = asyncio.create_task(challenge(gateway))
    pause.resume()
    assert (await repeat).submission.submission_id == "trained_v1"
    assert len(gateway.peers.requests["CreateTrainingJob"]) == 1


async def test_a_challenge_that_ended_while_nobody_waited_gives_its_result_to_the_repeat(gateway):
    (await interrupt_at(gateway, "WatchJob")).resume()
    await wait_for_a_challenger(gateway)
    gateway.peers.scorer.fake.add_vote()
    assert (await challenge(gateway)).submission.submission_id == "trained_v1"
    assert len(gateway.peers.trainer.fake.jobs) == 1


async def test_two_calls_at_once_share_one_challenge(gateway):
    first, second = await asyncio.gather(challenge(gateway), challenge(gateway))
    assert first.job == second.job and len(gateway.peers.requests["CreateTrainingJob"]) == 1


@pytest.mark.parametrize("rpc", ["CreateTrainingJob", "ReleaseArtifacts", "WatchJob", "Quantize"])
async def test_a_restart_resumes_a_challenge_on_its_pinned_votes_and_releases_them(gateway, rpc):
    pause = await interrupt_at(gateway, rpc)
    await gateway.stop()
    assert bool(held_votes(gateway)) == (rpc in ("CreateTrainingJob", "ReleaseArtifacts"))
    gateway.peers.scorer.fake.add_vote()
    pause.resume()
    await gateway.start()
    await wait_for_a_challenger(gateway)
    assert len(gateway.peers.requests["ListBattles"]) == len(gateway.peers.trainer.fake.jobs) == 1
    assert not held_votes(gateway)
    assert (await challenge(gateway)).submission.submission_id == "trained_v1"


async def test_a_refused_job_releases_the_votes_keeps_its_faults_and_can_be_tried_again(gateway):
    gateway.peers.fail("CreateTrainingJob", BadInput.of(Fault("epochs", "too many")))
    with pytest.raises(BadInput) as raised:
        await challenge(gateway)
    assert raised.value.faults == [("epochs", "too many")] and not held_votes(gateway)
    assert (await challenge(gateway)).submission.submission_id == "trained_v1"


async def test_a_challenge_whose_alias_is_removed_meanwhile_is_not_joined_once_it_has_failed(gateway):
    (await interrupt_at(gateway, "WatchJob")).resume()
    await wait_for_a_challenger(gateway)
    await gateway.call("DeleteAlias", name="production")
    with pytest.raises(NotFound):
        await challenge(gateway)
    await gateway.call("CreateAlias", alias_id="production", submission="tiny_v1")
    gateway.peers.scorer.fake.add_vote()
    assert (await challenge(gateway)).submission.submission_id == "trained_v2"


async def test_a_challenge_outlasts_a_restart_of_the_trainer(gateway):
    gateway.peers.fail("WatchJob", Unavailable("down"))
    *updates, last = await gateway.call("CreateChallenger", incumbent="production")
    assert "waiting: down" in [update.progress.activity for update in updates]
    assert last.result.submission.submission_id == "trained_v1"


async def test_a_developers_quota_still_applies_after_a_restart(gateway):
    gateway.settings.quota_submissions = 1
    CALLER.set(Caller("ada", ROLE_DEVELOPER, owns_home=False))
    await gateway.call("CreateSubmission", model=gateway.model, developer_uid="ada")
    pause = await interrupt_at(gateway, "WatchJob", incumbent="tiny_v1", developer_uid="ada")
    await gateway.restart()
    pause.resume()
    with pytest.raises(Exhausted, match="ada may have 1 submissions"):
        await challenge(gateway, "tiny_v1", developer_uid="ada")
