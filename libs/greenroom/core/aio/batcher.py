"""Combines concurrent requests into batches, such as many votes into one transaction."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_BATCH = 500


class Batcher(Generic[Item, Result]):
    """Calls `work` with a batch of items, and gives each caller its own result or error.

    Items that arrive while a batch is running form the next one, so an item that arrives alone does not wait.
    """

    def __init__(self, work: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]]) -> None:
        self._work = work
        self._task: asyncio.Task[None] | None = None
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []

    async def do(self, item: Item) -> Result:
        self._waiting.append((item, result := asyncio.Future[Result]()))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return await result

    async def _drain(self) -> None:
        while batch := self._waiting[:MAX_BATCH]:
            del self._waiting[:MAX_BATCH]
            try:
                outcomes = await self._work([item for item, _ in batch])
            except Exception as error:
                outcomes = [error] * len(batch)
            for (_, result), outcome in zip(batch, outcomes, strict=True):
                if result.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    result.set_exception(outcome)
                else:
                    result.set_result(outcome)
