"""The files of a quantization that are finished, so that a second try makes none of them again."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from greenroom.core.io import disk
from greenroom.stores.store import Store
from greenroom.v1.resources_pb2 import File


class Journal:
    """A file stays in the folder until it is stored; the note of its size and hash stays for good.

    The notes of stored files also go to `shared`, so that a worker with another disk can go on from them.
    """

    def __init__(self, folder: Path, shared: Store | None = None) -> None:
        self._folder, self._shared = folder, shared
        folder.mkdir(parents=True, exist_ok=True)
        for leftover in folder.rglob(".*.partial"):
            leftover.unlink()
        if shared:
            for note in shared.list(""):
                if not self.path(note).exists():
                    shared.download(note, self.path(note))

    def path(self, name: str) -> Path:
        return self._folder / name

    def finished(self, name: str) -> File | None:
        try:
            return File(path=name, **json.loads(self.path(f"{name}.done").read_bytes()))
        except (FileNotFoundError, ValueError):  # a power cut can leave it empty: nothing here waits for the disk
            return None

    def write(self, name: str, pieces: Iterable[Any]) -> File:
        digest = hashlib.sha256()
        with disk.replacing(self.path(name)) as partial, partial.open("wb") as file:
            for piece in pieces:
                digest.update(piece)
                file.write(piece)
            facts: dict[str, Any] = {"size_bytes": file.tell(), "sha256": digest.hexdigest()}
        with disk.replacing(self.path(f"{name}.done")) as partial:
            partial.write_text(json.dumps(facts))
        return File(path=name, **facts)

    def mark_stored(self, name: str) -> None:
        if self._shared:
            note = self.path(f"{name}.done")
            self._shared.upload(note.name, note, disk.sha256(note))
        self.path(name).unlink()
