"""Resumable uploads. A client's files collect on this service's disk until they are complete."""

import threading
from pathlib import Path

from greenroom.core.errors import Aborted, BadInput, Exhausted, NotFound, WrongState
from greenroom.core.formatting import byte_size
from greenroom.core.io import disk
from greenroom.core.settings import Settings
from greenroom.storage.drafts import check_names
from greenroom.stores import artifacts
from greenroom.stores.store import Store
from greenroom.v1.resources_pb2 import Draft, File

FILE_LIST = ".draft"  # no file of an artifact starts with a dot


class Uploads:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._folder, self._lock = settings, settings.home / "uploads", threading.Lock()

    def create(self, key: str, files: list[File]) -> dict[str, int]:
        """Starts or resumes an upload. Returns how many bytes of each file have arrived."""
        check_names(files)
        if (size := sum(file.size_bytes for file in files)) > self._settings.max_upload_bytes:
            limit = byte_size(self._settings.max_upload_bytes)
            raise Exhausted(f"the upload is {byte_size(size)}, over the limit of {limit} (GREENROOM_MAX_UPLOAD_BYTES)")
        folder = disk.cache_entry(self._folder, key, self._settings.cache_bytes)
        disk.write_atomically(folder / FILE_LIST, Draft(key=key, files=files).SerializeToString())
        received = {file.path: _size(folder / file.path) for file in files}
        if (needed := size - sum(received.values())) > (free := disk.free_bytes(folder)):
            raise Exhausted(f"the upload needs {byte_size(needed)} of the server's disk, and {byte_size(free)} is free")
        return received

    def append(self, key: str, name: str, offset: int, data: bytes) -> None:
        size = next((file.size_bytes for file in self._draft(key).files if file.path == name), None)
        if size is None or offset + len(data) > size:
            raise BadInput(f"the chunk at {offset} of {name!r} lies outside the upload's files")
        with self._lock, (self._folder / key / name).open("ab") as file:
            if file.tell() < offset:
                raise Aborted(f"{name} has {file.tell()} bytes, so a chunk cannot start at {offset}")
            file.write(data[file.tell() - offset :])  # another client may be sending the same files

    def finish(self, key: str, store: Store) -> Draft:
        """Moves the files into the store, as a draft."""
        draft, folder = self._draft(key), self._folder / key
        if short := [file.path for file in draft.files if _size(folder / file.path) < file.size_bytes]:
            raise WrongState(f"these files have not arrived whole: {', '.join(short)}")
        for file in draft.files:
            (folder / file.path).touch()  # an empty file has no chunks
            store.upload(f"{artifacts.draft_prefix(key)}/{file.path}", folder / file.path, file.sha256)
        disk.remove(folder)
        return draft

    def remove(self, key: str, store: Store) -> None:
        """Deletes whatever has arrived and is not yet an artifact."""
        disk.remove(self._folder / key)
        store.delete(artifacts.draft_prefix(key))

    def _draft(self, key: str) -> Draft:
        try:
            return Draft.FromString((self._folder / key / FILE_LIST).read_bytes())
        except FileNotFoundError:
            raise NotFound(f"there is no upload {key}") from None


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
