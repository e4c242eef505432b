"""The interface of an object store, which a folder and an S3 bucket both implement."""

from pathlib import Path
from typing import NamedTuple, Protocol


class Entry(NamedTuple):
    size: int
    version: str  # changes whenever the content does
    modified: float = 0.0


class Store(Protocol):
    """Files under keys such as `a/b/c`. A file appears whole or not at all; a missing one is NotFound."""

    def uri(self, key: str) -> str: ...

    def folder(self, prefix: str) -> Path | None:
        """The local folder that holds the files under `prefix`, or None if the store is remote."""

    def list(self, prefix: str, recursive: bool = False) -> dict[str, Entry]:
        """The files under `prefix`, by their path relative to it."""

    def read(self, key: str, offset: int = 0, length: int | None = None) -> bytes: ...

    def sha256(self, key: str) -> str: ...

    def download(self, key: str, path: Path) -> None: ...

    def write(self, key: str, data: bytes) -> None: ...

    def upload(self, key: str, path: Path, sha256: str) -> None:
        """Stores a file that will not change again. A repeat after a failure sends only what is missing."""

    def copy(self, source: str, target: str) -> None: ...

    def delete(self, key: str) -> None:
        """Removes a file, or a folder with all that is in it. A missing one is no error."""
