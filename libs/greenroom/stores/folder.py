"""A Store backed by a local folder."""

import contextlib
import os
import shutil
from pathlib import Path

from greenroom.core.errors import BadInput, NotFound
from greenroom.core.io import disk
from greenroom.stores.store import Entry


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def uri(self, key: str) -> str:
        return self.folder(key).as_uri()

    def folder(self, prefix: str) -> Path:
        if Path(prefix).anchor or ".." in Path(prefix).parts:
            raise BadInput(f"{prefix!r} leaves its folder")
        return self._root / prefix

    def list(self, prefix: str, recursive: bool = False) -> dict[str, Entry]:
        folder, entries = self.folder(prefix), {}
        for path in folder.glob("**/*" if recursive else "*"):
            with contextlib.suppress(FileNotFoundError):
                if path.is_file() and not path.name.startswith("."):
                    # ctime, because a copying tool can keep the size and restore mtime.
                    stat = path.stat()
                    version = f"{stat.st_ino}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"
                    entries[path.relative_to(folder).as_posix()] = Entry(stat.st_size, version, stat.st_mtime)
        return entries

    def read(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        with self._existing(key).open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def sha256(self, key: str) -> str:
        return disk.sha256(self._existing(key))

    def download(self, key: str, path: Path) -> None:
        with disk.replacing(path) as partial:
            shutil.copyfile(self._existing(key), partial)

    def write(self, key: str, data: bytes) -> None:
        disk.write_atomically(self.folder(key), data)

    def upload(self, key: str, path: Path, sha256: str = "") -> None:
        with disk.replacing(self.folder(key)) as partial:
            try:
                os.link(path, partial)
            except OSError:  # another file system, or one without links
                shutil.copyfile(path, partial)

    def copy(self, source: str, target: str) -> None:
        with self._existing(source).open("r+b") as file:
            os.fsync(file.fileno())  # a copy is what makes a file part of an artifact
        self.upload(target, self.folder(source))

    def delete(self, key: str) -> None:
        disk.remove(self.folder(key))

    def _existing(self, key: str) -> Path:
        if not (path := self.folder(key)).is_file():
            raise NotFound(f"{path} does not exist")
        return path
