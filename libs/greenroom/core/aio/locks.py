"""One lock for each key, kept only while it is in use."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Callable

Across = Callable[[str], contextlib.AbstractAsyncContextManager[object]]
"""Holds a key against other processes."""


class KeyedLocks:
    def __init__(self, across: Across = contextlib.nullcontext) -> None:
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._across = across

    @contextlib.asynccontextmanager
    async def __getitem__(self, key: str) -> AsyncIterator[None]:
        async with self._locks.setdefault(key, asyncio.Lock()), self._across(key):
            yield

    def is_held_here(self, key: str) -> bool:
        return (lock := self._locks.get(key)) is not None and lock.locked()
