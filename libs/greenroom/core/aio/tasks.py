"""Work that runs beside other work."""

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
async def regularly(chore: Callable[[], Awaitable[None]], seconds: float) -> AsyncIterator[None]:
    """Runs `chore`, which must not raise, now and at intervals, for as long as the block lasts."""

    async def repeat() -> None:
        while True:
            await chore()
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        await stop(task)


@contextlib.asynccontextmanager
async def interrupted_by(watch: Callable[[], Awaitable[Exception]]) -> AsyncIterator[None]:
    """Runs `watch` beside the block. If it returns or raises an error, that error ends the block."""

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
    """A second cancel would cut the clean-up short. Task.cancelling() cannot tell: a timeout raises it too."""
    if task not in _cancelled:
        _cancelled.add(task)
        task.cancel()


async def stop(*tasks: asyncio.Future[Any]) -> None:
    """Cancels tasks, and waits until they have cleaned up."""
    for task in tasks:
        cancel_once(task)
    await asyncio.shield(asyncio.gather(*tasks, return_exceptions=True))


async def together(work: Iterable[Coroutine[Any, Any, T]], context: contextvars.Context | None = None) -> list[T]:
    """All results, or the first error, which ends the rest."""
    tasks = [asyncio.create_task(piece, context=None if context is None else context.copy()) for piece in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await stop(*tasks)


async def telling(work: Callable[[Callable[[T], object]], Coroutine[Any, Any, T]]) -> AsyncGenerator[T, None]:
    """What `work` tells the function that it is given, from any thread, and then what it returns."""
    loop, told = asyncio.get_running_loop(), asyncio.Queue[T | None]()
    task = asyncio.create_task(work(lambda item: loop.call_soon_threadsafe(told.put_nowait, item)))
    task.add_done_callback(lambda _: told.put_nowait(None))
    try:
        while (item := await told.get()) is not None:
            yield item
        yield task.result()
    finally:
        await stop(task)


def signalled() -> Callable[[], Awaitable[None]]:
    """From now on, Ctrl-C and SIGTERM only end the wait that it returns."""
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))

    async def wait() -> None:
        while not stopping.is_set():  # a signal that lands on one of gRPC's threads does not wake the loop
            await asyncio.sleep(0.1)

    return wait
