"""Locks by key, such as one for each artifact."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Callable

DistributedLock = Callable[[str], contextlib.AbstractAsyncContextManager[object]]
"""Takes the lock of a key in all processes."""


class KeyedLocks:
    """`async with locks[key]` takes the lock of that key. A lock exists only while it is in use."""

    def __init__(self, distributed: DistributedLock = contextlib.nullcontext) -> None:
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._distributed = distributed

    @contextlib.asynccontextmanager
    async def __getitem__(self, key: str) -> AsyncIterator[None]:
        async with self._locks.setdefault(key, asyncio.Lock()), self._distributed(key):
            yield

    def is_held_here(self, key: str) -> bool:
        return (lock := self._locks.get(key)) is not None and lock.locked()
