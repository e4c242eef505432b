import pytest

from greenroom.core.errors import BadInput, WrongState
from tests.support.gateway import HELLO

pytestmark = pytest.mark.anyio


@pytest.fixture
async def blend(gateway):
    members = [await gateway.submit(profile=profile) for profile in ("int8", "none")]
    return await gateway.wait((await gateway.call("CreateBlend", submissions=members)).submission_id)


async def test_a_blend_answers_with_each_member_even_after_they_are_torn_down(gateway, blend):
    members = [await gateway.wait(member) for member in blend.members]
    for member in members:
        await gateway.act("Teardown", member.submission_id)
    replies = {(await gateway.chat("blend_v1", seed=seed)).model_output for seed in range(8)}
    assert replies == {member.deployment for member in members}
    assert gateway.peers.storage.fake.holds == {"blend_v1": {member.artifact.digest for member in members}}
    assert [*gateway.peers.deployer.fake.holds] == ["blend_v1/tiny_v1", "blend_v1/tiny_v2"]
    await gateway.act("Teardown", "blend_v1")
    assert not gateway.peers.deployer.fake.holds


async def test_a_blend_only_holds_and_deploys(blend):
    assert (blend.submission_type, blend.ranking_group, blend.profile, blend.best_of) == ("blend", "blended", "", 0)
    assert [stage.name for stage in blend.stages if stage.attempts] == ["store", "deploy"]


async def test_a_blend_refuses_what_needs_a_model_of_its_own(gateway, blend):
    with pytest.raises(WrongState, match="blend_v1 is a blend, which has no latency curve"):
        await gateway.act("Profile", "blend_v1")
    with pytest.raises(BadInput, match="resubmit its members"):
        await gateway.act("Resubmit", "blend_v1")
    with pytest.raises(BadInput, match="is itself a blend"):
        await gateway.call("CreateBlend", submissions=["blend_v1", "tiny_v1"])
    with pytest.raises(BadInput, match="challenge a member"):
        await gateway.call("CreateChallenger", incumbent="blend_v1")
    with pytest.raises(WrongState, match="no tokenizer here"):
        await gateway.call("RenderPrompt", submission="blend_v1", conversation=HELLO)
