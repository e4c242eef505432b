"""The files of a quantization that are finished, so that a second try makes none of them again."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from greenroom.core import disk
from greenroom.v1.resources_pb2 import File


class Journal:
    """A file stays in the folder until it is stored; the note of its size and hash stays for good."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, name: str) -> Path:
        return self._folder / name

    def finished(self, name: str) -> File | None:
        note = self.path(f"{name}.done")
        return File(path=name, **json.loads(note.read_bytes())) if note.exists() else None

    def write(self, name: str, pieces: Iterable[Any]) -> File:
        for leftover in self._folder.glob(".*.partial"):
            leftover.unlink()
        digest = hashlib.sha256()
        with disk.replacing(self.path(name)) as partial, partial.open("wb") as file:
            for piece in pieces:
                digest.update(piece)
                file.write(piece)
            file.flush()
            os.fsync(file.fileno())
            facts: dict[str, Any] = {"size_bytes": file.tell(), "sha256": digest.hexdigest()}
        disk.write_atomically(self.path(f"{name}.done"), json.dumps(facts).encode())
        return File(path=name, **facts)
