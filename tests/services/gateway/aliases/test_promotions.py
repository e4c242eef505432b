"""Promotion and rollback, with a scorer whose verdicts the test sets."""

import pytest

from greenroom.core.errors import Unavailable, WrongState

pytestmark = pytest.mark.anyio


async def promote(gateway, submission_id, verdict="better"):
    gateway.peers.scorer.fake.verdicts[submission_id] = verdict
    return await gateway.call("PromoteAlias", name="aliases/production", submission=submission_id)


async def roll_back(gateway):
    return await gateway.call("RollbackAlias", name="aliases/production")


async def enter_challenger(gateway):
    gateway.peers.scorer.fake.add_vote()
    challenge = (await gateway.call("CreateChallenger", incumbent="production"))[-1].result
    return (await gateway.wait(challenge.submission.submission_id)).submission_id


async def test_a_better_and_safe_submission_takes_the_alias(gateway):
    assert (await promote(gateway, await gateway.submit_scored(top_k=2))).promoted
    alias = await gateway.alias()
    assert (alias.submission_id, alias.previous) == ("tiny_v2", ["tiny_v1"])
    assert (await gateway.act("Get", "production")).submission_id == "tiny_v2"
    assert (await promote(gateway, "tiny_v2")).promoted and await gateway.alias() == alias


@pytest.mark.parametrize(
    ("top_k", "verdict", "score", "reason"),
    [
        (2, "undecided", 1, "the verdict is undecided"),
        (2, "worse", 1, "the verdict is worse"),
        (2, "better", 0.89, "is below the floor, 0.9"),
        (1, "better", 1, "has the weights and settings of tiny_v1"),
    ],
)
async def test_a_refused_promotion_says_why(gateway, top_k, verdict, score, reason):
    gateway.peers.scorer.fake.safety_score = score
    promotion = await promote(gateway, await gateway.submit_scored(top_k), verdict)
    assert not promotion.promoted and reason in promotion.reason
    assert (await gateway.alias()).submission_id == "tiny_v1"


async def test_an_unscored_or_inactive_submission_is_not_promoted(gateway):
    assert "no family-friendly score" in (await promote(gateway, await gateway.submit())).reason
    await gateway.act("Deactivate", "tiny_v2")
    assert (await promote(gateway, "tiny_v2")).reason == "tiny_v2 is inactive"


async def test_the_target_of_an_alias_stays_in_service(gateway):
    for verb in ("Deactivate", "Teardown"):
        with pytest.raises(WrongState, match="the alias production points to tiny_v1"):
            await gateway.act(verb, "tiny_v1")
    assert await gateway.status("tiny_v1") == "deployed"


async def test_a_rollback_redeploys_the_previous_target(gateway):
    await promote(gateway, await gateway.submit_scored(top_k=2))
    await gateway.act("Deactivate", "tiny_v1")
    alias = await roll_back(gateway)
    assert (alias.submission_id, alias.previous, alias.moves[-1].reason) == ("tiny_v1", [], "rolled back from tiny_v2")
    assert await gateway.status("tiny_v1") == "deployed"
    with pytest.raises(WrongState, match="no previous target"):
        await roll_back(gateway)


async def test_a_rollback_skips_a_target_that_was_torn_down(gateway):
    for top_k in (2, 3):
        await promote(gateway, await gateway.submit_scored(top_k))
    await gateway.act("Teardown", "tiny_v2")
    assert (await roll_back(gateway)).submission_id == "tiny_v1"


async def test_a_rollback_whose_redeployment_fails_leaves_the_alias(gateway):
    await promote(gateway, await gateway.submit_scored(top_k=2))
    await gateway.act("Deactivate", "tiny_v1")
    gateway.peers.fail("CreateDeployment", WrongState("no memory"))
    with pytest.raises(WrongState, match="tiny_v1 is failed"):
        await roll_back(gateway)
    assert (await gateway.alias()).submission_id == "tiny_v2"


@pytest.mark.parametrize(
    ("verdict", "target", "waiting"),
    [("better", "trained_v1", 0), ("undecided", "tiny_v1", 1), ("worse", "tiny_v1", 0)],
)
async def test_the_review_promotes_a_winner_and_drops_a_loser(gateway, verdict, target, waiting):
    gateway.peers.scorer.fake.verdicts[await enter_challenger(gateway)] = verdict
    await gateway.loops["promoting challengers"]()
    alias = await gateway.alias()
    assert (alias.submission_id, len(alias.challengers)) == (target, waiting)


async def test_the_review_drops_a_twin_of_the_target(gateway):
    challenger = await enter_challenger(gateway)
    twin = (await gateway.wait((await gateway.act("Resubmit", challenger)).submission_id)).submission_id
    await gateway.act("Score", twin)
    await promote(gateway, (await gateway.wait(twin)).submission_id)
    await gateway.loops["promoting challengers"]()
    alias = await gateway.alias()
    assert (alias.submission_id, alias.challengers) == (twin, [])


async def test_an_error_about_one_challenger_does_not_keep_the_next_from_the_alias(gateway):
    first, second = await enter_challenger(gateway), await enter_challenger(gateway)
    gateway.peers.scorer.fake.verdicts[second] = "better"
    gateway.peers.fail("Weigh", Unavailable("no verdict"))
    with pytest.raises(Unavailable) as raised:
        await gateway.loops["promoting challengers"]()
    assert raised.value.__notes__ == [f"{first} for aliases/production"]
    alias = await gateway.alias()
    assert (alias.submission_id, len(alias.challengers)) == (second, 1)
