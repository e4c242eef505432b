"""Chooses the kind of store for a URI."""

from pathlib import Path

from greenroom.core.settings import Settings
from greenroom.stores.folder import FolderStore
from greenroom.stores.store import Store


def open_store(uri: str, settings: Settings) -> Store:
    if uri.startswith("s3://"):
        from greenroom.stores.s3 import S3Store  # its client is slow to import

        return S3Store(uri, settings)
    return FolderStore(Path(uri).expanduser().absolute())
