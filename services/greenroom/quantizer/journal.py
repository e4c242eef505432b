"""Records which files of a quantization are finished, so that a retry does not make them again."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from greenroom.core.io import disk
from greenroom.stores.store import Store
from greenroom.v1.resources_pb2 import File


class Journal:
    """A file stays in the folder until it is stored. Its `.done` marker, with its size and hash, stays for good.

    The markers of stored files are also uploaded to `shared`, so that a worker with another disk can resume.
    """

    def __init__(self, folder: Path, shared: Store | None = None) -> None:
        self._folder, self._shared = folder, shared
        folder.mkdir(parents=True, exist_ok=True)
        for leftover in folder.rglob(".*.partial"):
            leftover.unlink()
        if shared:
            for marker in shared.list(""):
                if not self.path(marker).exists():
                    shared.download(marker, self.path(marker))

    def path(self, name: str) -> Path:
        return self._folder / name

    def finished(self, name: str) -> File | None:
        try:
            return File(path=name, **json.loads(self.path(f"{name}.done").read_bytes()))
        except (FileNotFoundError, ValueError):  # markers are not fsynced, so a power cut can leave one empty
            return None

    def write(self, name: str, chunks: Iterable[Any]) -> File:
        digest = hashlib.sha256()
        with disk.replacing(self.path(name)) as partial, partial.open("wb") as file:
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
            metadata: dict[str, Any] = {"size_bytes": file.tell(), "sha256": digest.hexdigest()}
        with disk.replacing(self.path(f"{name}.done")) as partial:
            partial.write_text(json.dumps(metadata))
        return File(path=name, **metadata)

    def mark_stored(self, name: str) -> None:
        if self._shared:
            marker = self.path(f"{name}.done")
            self._shared.upload(marker.name, marker, disk.sha256(marker))
        self.path(name).unlink()
