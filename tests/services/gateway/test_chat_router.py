import asyncio

import pytest

from greenroom.core.errors import NotFound, WrongState
from greenroom.gateway.submissions import repository
from tests.support.gateway import reached

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("rpc", ["Chat", "StreamChat"])
async def test_a_chat_that_races_deactivation_gets_the_error_of_an_inactive_submission(gateway, rpc):
    pause = gateway.peers.pause("WaitDeployment")
    racing = asyncio.create_task(gateway.chat(await gateway.submit(), rpc))
    await reached(pause)
    await gateway.act("Deactivate", "tiny_v1")
    pause.resume()
    for chat in (racing, gateway.chat("tiny_v1", rpc)):
        with pytest.raises(WrongState, match="tiny_v1 is inactive; to be chatted with it must be deployed"):
            await chat


async def test_a_missing_deployment_of_a_deployed_submission_stays_not_found(gateway):
    gateway.peers.fail("WaitDeployment", NotFound("no deployment"))
    with pytest.raises(NotFound, match="no deployment"):
        await gateway.chat(await gateway.submit())


async def test_a_change_evicts_only_that_submission_from_the_chat_cache(gateway, monkeypatch):
    reads, get = [], repository.SubmissionRepository.get
    monkeypatch.setattr(repository, "POLL_SECONDS", 3600)
    await gateway.chat(await gateway.submit())
    await gateway.chat(await gateway.submit())
    await gateway.act("Deactivate", "tiny_v2")
    monkeypatch.setattr(
        repository.SubmissionRepository, "get", lambda self, name: reads.append(name) or get(self, name)
    )
    await gateway.chat("tiny_v1")
    with pytest.raises(WrongState, match="tiny_v2 is inactive"):
        await gateway.chat("tiny_v2")
    assert reads == ["submissions/tiny_v2"]


async def test_a_chat_follows_an_alias_at_once(gateway, monkeypatch):
    monkeypatch.setattr(repository, "POLL_SECONDS", 3600)
    for target in [await gateway.submit(), await gateway.submit(profile="none")]:
        await gateway.call("CreateAlias", alias_id="production", submission=target)
        assert (await gateway.chat("production")).model_output == (await gateway.wait(target)).deployment
        await gateway.call("DeleteAlias", name="aliases/production")
