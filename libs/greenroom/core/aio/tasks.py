"""Running and cancelling asyncio tasks, so that none outlives its caller and all clean up."""

import asyncio
import contextlib
import contextvars
import signal
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
_cancelled: weakref.WeakSet[asyncio.Future[Any]] = weakref.WeakSet()


@contextlib.asynccontextmanager
async def run_periodically(work: Callable[[], Awaitable[None]], seconds: float) -> AsyncIterator[None]:
    """Runs `work` now and every `seconds`, for as long as the block lasts. `work` must not raise."""

    async def repeat() -> None:
        while True:
            await work()
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        await cancel_and_wait(task)


@contextlib.asynccontextmanager
async def interrupted_by(watch: Callable[[], Awaitable[Exception]]) -> AsyncIterator[None]:
    """Runs `watch` beside the block. If `watch` returns or raises an error, the block is cancelled and raises it."""

    async def interrupt() -> Exception:
        try:
            error = await watch()
        except Exception as cause:
            error = cause
        scope.reschedule(0)
        return error

    try:
        async with asyncio.timeout(None) as scope:
            task = asyncio.create_task(interrupt())
            try:
                yield
            finally:
                task.cancel()
    except TimeoutError:
        if not scope.expired():
            raise
        raise task.result() from None


def cancel_once(task: asyncio.Future[Any]) -> None:
    """Cancels a task unless this function already has: a second cancellation would interrupt its clean-up.

    `Task.cancelling()` cannot be used for this, because a timeout increments it too.
    """
    if task not in _cancelled:
        _cancelled.add(task)
        task.cancel()


async def cancel_and_wait(*tasks: asyncio.Future[Any]) -> None:
    """Cancels tasks, and waits until they have cleaned up."""
    for task in tasks:
        cancel_once(task)
    await asyncio.shield(asyncio.gather(*tasks, return_exceptions=True))


async def gather_or_cancel(
    work: Iterable[Coroutine[Any, Any, T]], context: contextvars.Context | None = None
) -> list[T]:
    """Runs coroutines concurrently and returns their results. The first error cancels the rest and is raised."""
    tasks = [asyncio.create_task(piece, context=None if context is None else context.copy()) for piece in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel_and_wait(*tasks)


async def stream_callbacks(work: Callable[[Callable[[T], object]], Coroutine[Any, Any, T]]) -> AsyncGenerator[T, None]:
    """Turns a coroutine with a callback into a stream. The callback may be called from any thread.

    Yields each item that `work` passes to the callback, and last the value that `work` returns.
    """
    loop, items = asyncio.get_running_loop(), asyncio.Queue[T | None]()
    task = asyncio.create_task(work(lambda item: loop.call_soon_threadsafe(items.put_nowait, item)))
    task.add_done_callback(lambda _: items.put_nowait(None))
    try:
        while (item := await items.get()) is not None:
            yield item
        yield task.result()
    finally:
        await cancel_and_wait(task)


def catch_stop_signals() -> Callable[[], Awaitable[None]]:
    """Catches SIGINT and SIGTERM from now on, and returns a function that waits for either."""
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))

    async def wait() -> None:
        while not stopping.is_set():  # a signal that lands on one of gRPC's threads does not wake the loop
            await asyncio.sleep(0.1)

    return wait
