import asyncio
import contextlib

from greenroom.core.aio.tasks import cancel_and_wait


def test_a_task_is_stopped_even_as_a_timeout_of_its_own_fires():
    async def poll(scopes):
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as scope:
                    scopes.append(scope)
                    await asyncio.Event().wait()

    async def scenario():
        task = asyncio.create_task(poll(scopes := []))
        await asyncio.sleep(0)
        scopes[0].reschedule(0)
        await asyncio.sleep(0)
        assert task.cancelling()
        async with asyncio.timeout(5):
            await cancel_and_wait(task)
        assert task.cancelled()

    asyncio.run(scenario())
