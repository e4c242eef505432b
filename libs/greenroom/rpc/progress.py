"""Long-running operations as streaming calls: `progress` messages, then one `result`."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from typing import Any, Generic, TypeVar

from greenroom.core.aio.tasks import cancel_once
from greenroom.core.errors import Unavailable
from greenroom.core.progress import Report
from greenroom.v1.resources_pb2 import Progress

T = TypeVar("T")


class Operation(Generic[T]):
    """A running task whose progress any number of callers can follow. It is cancelled when the last of them leaves."""

    def __init__(self, work: Callable[[Report], Coroutine[Any, Any, T]]) -> None:
        self._followers: list[asyncio.Event] = []
        self._progress: Progress | None = None
        self.abandoned = False
        self.task = asyncio.create_task(work(self._report))
        self.task.add_done_callback(lambda _: self._wake())

    async def follow(self) -> AsyncGenerator[Progress, None]:
        """Yields the latest progress whenever it changes, until the work ends. `task` then has the result."""
        self._followers.append(changed := asyncio.Event())
        try:
            while not self.task.done():
                changed.clear()
                if self._progress:
                    yield self._progress
                await changed.wait()
        finally:
            self._followers.remove(changed)
            if not self._followers:
                self.abandoned = True
                cancel_once(self.task)

    def _report(self, activity: str, done: int, total: int) -> None:
        if (progress := Progress(activity=activity, done=done, total=total)) != self._progress:
            self._progress = progress
            self._wake()

    def _wake(self) -> None:
        for follower in self._followers:
            follower.set()


async def streamed(
    work: Callable[[Report], Coroutine[Any, Any, Any]], response: Callable[..., T]
) -> AsyncGenerator[T, None]:
    """The server side: runs `work`, and yields a `response` for each progress report and one for its result."""
    run = Operation(work)
    async with contextlib.aclosing(run.follow()) as updates:
        async for progress in updates:
            yield response(progress=progress)
    yield response(result=run.task.result())


async def final_update(call: Any, on_progress: Callable[[Progress], Awaitable[None]]) -> Any:
    """The client side: passes on each progress report of `call`, and returns the message that has the result."""
    final = None
    with cancel_on_exit(call):
        async for update in call:
            if update.HasField("result"):
                final = update
            else:
                await on_progress(update.progress)
    if final is None:
        raise Unavailable("a service ended its call without a result")
    return final


@contextlib.contextmanager
def cancel_on_exit(call: T) -> Iterator[T]:
    """Cancels a streaming call when the block ends. Otherwise it would go on, even with nobody reading it."""
    try:
        yield call
    finally:
        call.cancel()  # type: ignore[attr-defined]
