"""Where a model comes from: a Hub repo, a folder, an S3 prefix or an artifact."""

import re
from pathlib import Path, PurePath
from typing import Protocol

from greenroom.core.endpoints import HUB
from greenroom.core.errors import BadInput, Fault
from greenroom.core.io import disk
from greenroom.core.names import fingerprint
from greenroom.core.progress import Report
from greenroom.core.settings import Settings
from greenroom.stores.store import Entry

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


def downloads(source: str, revision: str, settings: Settings) -> Path:
    """The cache folder for one revision of a source."""
    return disk.cache_entry(settings.home / "downloads", fingerprint(source, revision), settings.cache_bytes)
