"""Which meshes use an artifact. A database knows only its own holders, so each mesh says so in the store itself."""

import uuid

import sqlalchemy as sa

from greenroom.core.database import Database
from greenroom.storage.tables import holds, mesh_id
from greenroom.stores.artifacts import OWNERS
from greenroom.stores.store import Store


class OwnerMarks:
    """Empty files at owners/<hash>/<mesh>. A copy of a database is another mesh, so it marks under another name."""

    def __init__(self, database: Database, store: Store) -> None:
        self._database, self._store = database, store
        self._family = database.transact(_read_or_make_id, True)
        self._name = f"{self._family}-{database.instance()}"

    def add(self, digest: str) -> None:
        self._store.write(f"{_prefix(digest)}/{self._name}", b"")

    def remove(self, digest: str) -> bool:
        """Takes this mesh's mark away. Returns whether it was the last, so that the artifact may go."""
        self._store.delete(f"{_prefix(digest)}/{self._name}")
        if self._store.list(_prefix(digest)):
            return False
        self._store.delete(_prefix(digest))
        return True

    def missing(self) -> set[str]:
        """The digests of artifacts that this mesh holds, and has not marked."""
        held = self._database.transact(lambda connection: {*connection.scalars(sa.select(holds.c.digest))}, False)
        return held - {f"sha256:{artifact}" for artifact, name in self._all() if name == self._name}

    def forget_original(self) -> None:
        """For a store that was copied together with its database: the original's marks mean nothing in the copy."""
        for artifact, name in self._all():
            if name.startswith(self._family) and name != self._name:
                self.add(artifact)
                self._store.delete(f"{_prefix(artifact)}/{name}")

    def _all(self) -> list[tuple[str, str]]:
        return [key.partition("/")[::2] for key in self._store.list(OWNERS, recursive=True)]


def _prefix(digest: str) -> str:
    return f"{OWNERS}/{digest.removeprefix('sha256:')}"


def _read_or_make_id(connection: sa.Connection) -> str:
    if not (found := connection.scalar(mesh_id.select())):
        connection.execute(mesh_id.insert().values(mesh_id=(found := uuid.uuid4().hex)))
    return str(found)
