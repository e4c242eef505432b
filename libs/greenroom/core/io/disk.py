"""Atomic file writes, checks for free space, and cache folders with a size limit."""

import contextlib
import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from greenroom.core.errors import Exhausted
from greenroom.core.formatting import byte_size

IN_USE_SECONDS = 3600


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to, which is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def free_bytes(path: Path) -> int:
    """The free space on the file system of `path`, which need not exist yet."""
    return shutil.disk_usage(next(place for place in (path, *path.parents) if place.exists())).free


def require_room(folder: Path, needed: int) -> None:
    if needed > (free := free_bytes(folder.absolute())):
        raise Exhausted(f"too little disk: {folder} needs {byte_size(needed)}, and {byte_size(free)} is free")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def cache_entry(folder: Path, name: str, limit: int) -> Path:
    """Returns a subfolder of the cache `folder`, marks it as just used, and trims the cache to `limit` bytes."""
    entry = folder / name
    entry.mkdir(parents=True, exist_ok=True)
    entry.touch()
    trim(folder, limit)
    return entry


def trim(folder: Path, limit: int, dry_run: bool = False) -> dict[Path, int]:
    """Removes the least recently used entries until `folder` holds at most `limit` bytes. Returns their sizes.

    An entry that was used in the last hour always stays, because another process may still be using it.
    """
    entries, removed = [], {}
    for entry in folder.glob("*"):
        with contextlib.suppress(FileNotFoundError):
            stats = [path.stat() for path in (entry, *entry.rglob("*"))]
            entries.append((max(s.st_mtime for s in stats), sum(s.st_size for s in stats), entry))
    total = sum(size for _, size, _ in entries)
    for used, size, entry in sorted(entries):
        if total <= limit or used > time.time() - IN_USE_SECONDS:
            break
        if not dry_run:
            remove(entry)
        removed[entry], total = size, total - size
    return removed
