"""A model in a folder, under an S3 prefix, or in the artifact store."""

from pathlib import Path

from greenroom.core.errors import BadInput, Fault, NotFound, WrongState
from greenroom.core.names import fingerprint
from greenroom.core.progress import Report
from greenroom.core.settings import Settings
from greenroom.stores.allowed_sources import require_contained
from greenroom.stores.artifacts import artifact_prefix, read_artifact
from greenroom.stores.open_store import open_store
from greenroom.stores.source import CHECKPOINT_FILE, downloads
from greenroom.stores.store import Entry


class StoredSource:
    def __init__(self, source: str, revision: str, settings: Settings) -> None:
        self._source, self._settings = source, settings
        self._hashes: dict[str, str] = {}
        self._is_artifact = source.startswith("sha256:")
        self._store = open_store(settings.store_uri if self._is_artifact else source, settings)
        self._prefix = f"{artifact_prefix(source)}/" if self._is_artifact else ""
        try:
            self.files = self._list()
        except (NotFound, WrongState) as error:
            raise BadInput.of(Fault("model", str(error))) from None
        if not self.files and revision:
            raise WrongState(f"{source} is gone since it was submitted; put it back, or submit the model again")
        if not self.files:
            inner = sorted(Path(source).glob("*/config.json"))
            advice = f"; did you mean {inner[-1].parent}?" if inner else ""
            raise BadInput.of(Fault("model", f"{source} is not a folder with files in it{advice}"))
        self.revision = source.removeprefix("sha256:") if self._is_artifact else revision or _revision(self.files)
        self._check(self.files)

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        return self._store.read(self._prefix + name, offset, length)

    def content_id(self, name: str) -> str:
        if name in self._hashes:
            return self._hashes[name]
        return self._store.sha256(name) if self.is_local(name) else self.files[name].version

    def is_local(self, name: str) -> bool:
        return self._store.folder(self._prefix) is not None

    def fetch(self, name: str, report: Report) -> Path:
        if folder := self._store.folder(self._prefix):
            return folder / name
        path = downloads(self._source, self.revision, self._settings) / name
        if not path.is_file():
            report(f"downloading {name}", 0, 0)
            self._store.download(self._prefix + name, path)
        return path

    def check_unchanged(self) -> None:
        self._check(self._list())

    def _list(self) -> dict[str, Entry]:
        if not self._is_artifact:
            listed = self._store.list("")
            paths = [self._source, *(f"{self._source}/{name}" for name in listed)]
            require_contained(self._source, paths, self._settings)
            return listed
        files = read_artifact(self._store, self._source).files
        self._hashes = {file.path: file.sha256 for file in files}
        return {file.path: Entry(file.size_bytes, file.sha256) for file in files}

    def _check(self, files: dict[str, Entry]) -> None:
        if not self._is_artifact and _revision(files) != self.revision:
            raise WrongState(f"{self._source} has changed since it was submitted; submit it again")


def _revision(files: dict[str, Entry]) -> str:
    """A folder's revision. It reads no weights, and ignores files such as a trainer's logs."""
    return fingerprint(*((n, e.size, e.version) for n, e in sorted(files.items()) if CHECKPOINT_FILE.fullmatch(n)))
