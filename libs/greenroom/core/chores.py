"""Housekeeping that runs beside a service."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def regularly(chore: Callable[[], Awaitable[None]], seconds: float = 3600) -> AsyncIterator[None]:
    """Runs `chore` now and at intervals, for as long as the block lasts."""

    async def repeat() -> None:
        while True:
            try:
                await chore()
            except Exception as error:
                log.warning("%s failed, and will run again: %s", chore.__qualname__, error)
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        await stop(task)


async def stop(*tasks: asyncio.Future[Any]) -> None:
    """Cancels tasks, and waits until they have cleaned up."""
    for task in tasks:
        if not (isinstance(task, asyncio.Task) and task.cancelling()):  # a second cancel would cut the clean-up
            task.cancel()
    await asyncio.shield(asyncio.gather(*tasks, return_exceptions=True))
