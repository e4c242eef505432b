"""Reference counting for artifacts: an artifact is deleted when its last holder releases it."""

import asyncio
import time

import sqlalchemy as sa

from greenroom.core.aio.locks import KeyedLocks
from greenroom.core.aio.loops import for_each
from greenroom.core.db.database import Database
from greenroom.storage import drafts
from greenroom.storage.owner_marks import OwnerMarks
from greenroom.storage.tables import holds
from greenroom.stores import artifacts
from greenroom.stores.store import Store
from greenroom.v1.resources_pb2 import Artifact, Draft, Receipt


class Catalog:
    """Creates artifacts, and records their holders. A holder is any string, such as a submission's id."""

    def __init__(self, database: Database, store: Store, marks: OwnerMarks, locks: KeyedLocks) -> None:
        self._database, self._store, self._marks, self._locks = database, store, marks, locks

    async def get(self, digest: str) -> Artifact:
        return await asyncio.to_thread(artifacts.read_artifact, self._store, digest)

    async def create(
        self, draft: Draft, holder: str, expire_time: float | None = None, receipt: Receipt | None = None
    ) -> tuple[Artifact, bool]:
        """Commits a draft and holds the artifact. Returns it, and whether it is new."""
        digest = artifacts.digest_of(draft.files)

        async def commit() -> tuple[Artifact, bool]:
            async with self._locks[digest]:
                await self._add_hold(digest, holder, expire_time)  # first, so that a crash leaves nothing unowned
                is_new = await asyncio.to_thread(drafts.commit, self._store, draft, receipt)
                return await self.get(digest), is_new

        return await asyncio.shield(commit())  # the lock has to outlast the thread

    async def hold(self, digest: str, holder: str, expire_time: float | None = None) -> Artifact:
        async with self._locks[digest]:
            artifact = await self.get(digest)
            await self._add_hold(digest, holder, expire_time)
            return artifact

    async def release(self, holder: str) -> None:
        """Drops all of a holder's holds, and deletes the artifacts that nothing else holds."""
        await asyncio.shield(self._release(holds.c.holder == holder))

    async def release_one(self, digest: str, holder: str) -> None:
        await asyncio.shield(self._release((holds.c.holder == holder) & (holds.c.digest == digest)))

    async def mark_all(self) -> None:
        """Adds the owner marks that are missing, as after an upgrade or in a copy of the database."""

        async def mark(digest: str) -> None:
            async with self._locks[digest]:
                if await self._database.read(lambda c: c.execute(holds.select().filter_by(digest=digest)).first()):
                    await asyncio.to_thread(self._marks.add, digest)

        await for_each(await asyncio.to_thread(self._marks.missing), mark)

    async def release_expired(self) -> None:
        await self._release(holds.c.expire_time < time.time())

    async def _add_hold(self, digest: str, holder: str, expire_time: float | None) -> None:
        def replace(connection: sa.Connection) -> None:
            connection.execute(holds.delete().filter_by(holder=holder, digest=digest))
            connection.execute(holds.insert().values(holder=holder, digest=digest, expire_time=expire_time))

        await self._database.write(replace)
        await asyncio.to_thread(self._marks.add, digest)

    async def _release(self, which: sa.ColumnElement[bool]) -> None:
        found = await self._database.read(lambda connection: connection.execute(holds.select().where(which)).all())
        await for_each(found, lambda hold: self._drop(hold.digest, hold.holder), lambda hold: hold.digest)

    async def _drop(self, digest: str, holder: str) -> None:
        others = holds.select().where(holds.c.digest == digest, holds.c.holder != holder)
        async with self._locks[digest]:
            is_held = await self._database.read(lambda connection: connection.execute(others).first())
            if not is_held and await asyncio.to_thread(self._marks.remove, digest):
                prefix = artifacts.artifact_prefix(digest)
                for key in (f"{prefix}/{artifacts.MANIFEST}", prefix):
                    await asyncio.to_thread(self._store.delete, key)
            await self._database.write(lambda c: c.execute(holds.delete().filter_by(holder=holder, digest=digest)))
