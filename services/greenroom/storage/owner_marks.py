"""Keeps meshes that share a store from deleting each other's artifacts.

A database knows only its own holders, so each mesh also marks the artifacts that it uses in the store itself.
"""

import uuid
from pathlib import Path

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.storage.tables import holds, mesh_id
from greenroom.stores.artifacts import OWNERS
from greenroom.stores.store import Store

IN_HOME = ".home"


class OwnerMarks:
    """One mesh's marks: empty files at owners/<hash>/<mesh>.

    A copy of the database counts as another mesh, and marks under another name. A store inside the home is copied with
    the home, so there the copy takes over the original's marks.
    """

    def __init__(self, database: Database, store: Store, home: Path) -> None:
        self._database, self._store = database, store
        self._is_in_home = bool((folder := store.folder("")) and folder.resolve().is_relative_to(home.resolve()))
        self._mesh_id = database.transact(_read_or_make_id, True)
        self._name = f"{self._mesh_id}-{database.instance()}"

    def add(self, digest: str) -> None:
        self._store.write(f"{_prefix(digest)}/{self._name}{IN_HOME * self._is_in_home}", b"")

    def remove(self, digest: str) -> bool:
        """Removes this mesh's mark. Returns whether no mark is left, so that the artifact can be deleted."""
        for name in filter(self._is_own, self._store.list(_prefix(digest))):
            self._store.delete(f"{_prefix(digest)}/{name}")
        if self._store.list(_prefix(digest)):
            return False
        self._store.delete(_prefix(digest))
        return True

    def missing(self) -> set[str]:
        """The digests of artifacts that this mesh holds, and has not marked."""
        held = self._database.transact(lambda connection: {*connection.scalars(sa.select(holds.c.digest))}, False)
        marks = (key.partition("/") for key in self._store.list(OWNERS, recursive=True))
        return held - {f"sha256:{artifact}" for artifact, _, name in marks if self._is_own(name)}

    def _is_own(self, name: str) -> bool:
        is_inherited = self._is_in_home and name.startswith(self._mesh_id) and name.endswith(IN_HOME)
        return is_inherited or name.removesuffix(IN_HOME) == self._name


def _prefix(digest: str) -> str:
    return f"{OWNERS}/{digest.removeprefix('sha256:')}"


def _read_or_make_id(connection: sa.Connection) -> str:
    if not (found := connection.scalar(mesh_id.select())):
        connection.execute(mesh_id.insert().values(mesh_id=(found := uuid.uuid4().hex)))
    return str(found)
