import pytest

pytestmark = pytest.mark.anyio


@pytest.fixture
async def gateway(gateway):
    """tiny_v1 has just been retired with a grace period of 100 seconds, and tiny_v2 is deployed."""
    gateway.settings.retire_grace_seconds = 100
    gateway.peers.scorer.fake.verdicts[await gateway.submit()] = "worse"
    await gateway.submit(profile="none")
    await gateway.call("Retire")
    return gateway


async def status_after(gateway, seconds):
    gateway.now += seconds
    await gateway.loops["tearing down retired submissions"]()
    return await gateway.status("tiny_v1")


async def test_a_retired_submission_is_torn_down_when_its_grace_period_ends(gateway):
    assert [await status_after(gateway, 99), await status_after(gateway, 1)] == ["inactive", "torndown"]


async def test_redeploying_cancels_the_teardown(gateway):
    await gateway.act("Redeploy", "tiny_v1")
    assert await status_after(gateway, 100) == "deployed"


async def test_nothing_is_torn_down_while_nothing_is_deployed(gateway):
    await gateway.act("Deactivate", "tiny_v2")
    assert await status_after(gateway, 100) == "inactive"
