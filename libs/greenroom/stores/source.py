"""Where a model comes from: a Hub repo, a folder, an S3 prefix or an artifact."""

import re
from pathlib import Path, PurePath
from typing import Protocol

from greenroom.core.endpoints import HUB
from greenroom.core.errors import BadInput, Fault, NotFound, WrongState
from greenroom.core.io import disk
from greenroom.core.names import fingerprint
from greenroom.core.progress import Report
from greenroom.core.settings import Settings
from greenroom.stores.allowed_sources import require_contained
from greenroom.stores.artifacts import artifact_prefix, read_artifact
from greenroom.stores.store import Entry, open_store

ADAPTER_CONFIG = "adapter_config.json"
HUB_REPO = re.compile(r"(?P<repo>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>.+))?", re.ASCII)
OUTWARD = re.compile(r"^[/\\]|\.\.|:")  # no revision has these, and the Hub's client makes a path of one
CHECKPOINT_FILE = re.compile(
    r"[\w.+-]+\.safetensors|(generation_|tokenizer_|adapter_|(pre)?processor_)?config\.json|model\.safetensors\.index\.json|tokenizer\.(json|model)"
    r"|special_tokens_map\.json|added_tokens\.json|vocab\.json|merges\.txt|chat_template\.jinja",
    re.ASCII,
)


class Source(Protocol):
    """The files at the top of a model's folder, at one revision."""

    revision: str
    files: dict[str, Entry]

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes: ...

    def content_id(self, name: str) -> str:
        """Identifies a file's content: its SHA-256, or the server's ETag where hashing would take a download."""

    def is_local(self, name: str) -> bool:
        """Whether `fetch` needs no download."""

    def fetch(self, name: str, report: Report) -> Path:
        """The local path of a file, which is downloaded if necessary."""

    def check_unchanged(self) -> None:
        """Raises if the files have changed since the source was opened."""


def locate(model: str) -> tuple[str, str]:
    """Splits a model's name, such as `org/model@revision`, into its source and its revision."""
    if model.startswith("s3://") or PurePath(model).is_absolute():
        return model.rstrip("/") or model, ""
    if (match := HUB_REPO.fullmatch(model.removeprefix(HUB))) and not OUTWARD.search(match["revision"] or ""):
        return match["repo"], match["revision"] or ""
    raise BadInput.of(Fault("model", f"{model!r} is not a folder, a Hugging Face repo or an s3:// URI"))


def short_name(source: str) -> str:
    """A source's display name: a repo's id, or the last part of a path."""
    return source if HUB_REPO.fullmatch(source) else PurePath(source).name


def open_source(source: str, revision: str, settings: Settings, hub_token: str = "") -> Source:
    """Opens a source at a revision, or as it is now if `revision` is empty. An adapter comes with its base."""
    source_revision, _, base_revision = revision.partition("+")
    opened = _open(source, source_revision, settings, hub_token)
    if ADAPTER_CONFIG not in opened.files or any(re.match(r"model.*\.safetensors", name) for name in opened.files):
        return opened
    from greenroom.stores.adapted import AdaptedSource

    def open_base(base: str, at: str) -> Source:
        require_contained(source, [] if HUB_REPO.fullmatch(base) else [base], settings)
        return _open(base, at, settings, hub_token)

    return AdaptedSource(opened, source, base_revision, open_base)


def _open(source: str, revision: str, settings: Settings, hub_token: str) -> Source:
    if HUB_REPO.fullmatch(source):
        from greenroom.stores.hub import HubSource

        return HubSource(source, revision, settings, hub_token)
    return StoredSource(source, revision, settings)


class StoredSource:
    """A Source in a folder, under an S3 prefix, or in the artifact store."""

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


def downloads(source: str, revision: str, settings: Settings) -> Path:
    """The cache folder for one revision of a source."""
    return disk.cache_entry(settings.home / "downloads", fingerprint(source, revision), settings.cache_bytes)
