import asyncio
import contextlib

import pytest

from greenroom.core.cluster.replica import joined
from greenroom.core.errors import WrongState


@pytest.fixture
def join(settings, postgres, tmp_path):
    shared = {"database": postgres.new_database(), "takeover_seconds": 3}
    return lambda home: joined(settings.model_copy(update=shared | {"home": tmp_path / home}), "scorer")


async def take(replica, key):
    async with replica.lock(key):
        return True


def test_a_lock_is_kept_while_its_holder_beats_and_goes_once_it_is_silent(join, monkeypatch):
    async def scenario():
        async with contextlib.AsyncExitStack() as stack:
            with pytest.raises(WrongState, match="taken over"):
                async with join("a") as first, join("b") as second:
                    await first.publish("10.0.0.1:1")
                    await second.publish("10.0.0.2:1")
                    assert second.addresses("scorer") == ["10.0.0.1:1", "10.0.0.2:1"] and not second.is_oldest
                    await stack.enter_async_context(first.lock("key"))
                    waiting = asyncio.create_task(take(second, "key"))
                    assert await take(second, "another key")
                    await asyncio.sleep(4)
                    assert not waiting.done()

                    with monkeypatch.context() as patch:
                        patch.setattr(first, "_beat", lambda: asyncio.sleep(0))
                        patch.setattr(first, "_remove_silent", lambda: asyncio.sleep(0))
                        assert await asyncio.wait_for(waiting, 20)
                        await second.publish("10.0.0.2:1")
                        assert second.addresses("scorer") == ["10.0.0.2:1"] and second.is_oldest
                    await asyncio.sleep(20)

    asyncio.run(scenario())


def test_a_restart_in_the_same_home_need_not_wait_for_its_former_self(join):
    async def scenario():
        with pytest.raises(WrongState):
            async with join("a") as former, former.lock("key"), join("a") as restarted:
                assert await restarted.living() == {restarted.id} and await take(restarted, "key")
                await asyncio.sleep(20)

    asyncio.run(scenario())
