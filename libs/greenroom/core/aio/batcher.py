"""Doing many callers' work in one go."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST = 500


class Batcher(Generic[Item, Result]):
    """Items that come while a batch is under way make up the next, so one that comes alone does not wait."""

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
        while batch := self._waiting[:MOST]:
            del self._waiting[:MOST]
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
