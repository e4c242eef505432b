import pytest

from greenroom.core.errors import NotFound

pytestmark = pytest.mark.anyio


def maps_sent(gateway):
    return [dict(request.twins) for request in gateway.peers.requests["Rate"] if request.twins]


async def test_the_map_of_twins_is_sent_only_when_the_scorer_lacks_it(gateway):
    await gateway.submit()
    await gateway.submit()
    for _ in range(3):
        await gateway.act("Get", "tiny_v1")
    await gateway.call("GetLeaderboard")
    assert maps_sent(gateway) == [{"tiny_v2": "tiny_v1"}]
    gateway.peers.scorer.fake.twins_hash = ""  # as after its restart
    await gateway.act("Get", "tiny_v1")
    await gateway.submit()
    assert maps_sent(gateway)[1:] == [{"tiny_v2": "tiny_v1"}, {"tiny_v2": "tiny_v1", "tiny_v3": "tiny_v1"}]


async def test_a_model_name_is_refused_with_the_ids_to_use(gateway):
    await gateway.submit(model_name="sunny")
    await gateway.submit(model_name="sunny")
    hint = "sunny is only a label, so use the submission's id: tiny_v1 or tiny_v2"
    gateway.peers.fail("Weigh", NotFound("no vote names sunny"))
    gateway.peers.fail("Rate", NotFound("no vote names sunny"))
    for call in (
        gateway.call("Compare", first="tiny_v1", second="sunny"),
        gateway.call("GetLeaderboard", anchor="sunny"),
        gateway.call("RunArena", submissions=["sunny", "tiny_v1"]),
        gateway.act("Get", "sunny"),
        gateway.act("Teardown", "sunny"),
        gateway.chat("sunny"),
    ):
        with pytest.raises(NotFound, match=hint):
            await call
