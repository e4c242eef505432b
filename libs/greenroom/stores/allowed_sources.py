"""The folders and S3 prefixes that any caller may name. Others may write there, so nothing in them leads outside."""

import os
import posixpath
from collections.abc import Iterable
from pathlib import PurePath

from greenroom.core.errors import Forbidden
from greenroom.core.settings import Settings, listed


def is_allowed(name: str, settings: Settings) -> bool:
    """Whether a folder or an s3:// URI lies in `allowed_sources`, both as it is written and with its links followed."""
    return _is_inside(name, settings) and "\0" not in name and _is_inside(_followed(name), settings)


def require_contained(source: str, reached: Iterable[str], settings: Settings) -> None:
    """Raises if `source` is in `allowed_sources`, and one of the files or models that it leads to is not."""
    if _is_inside(source, settings):
        for name in reached:
            if not _is_inside(_followed(name), settings):
                raise Forbidden(f"{source} leads out of GREENROOM_ALLOWED_SOURCES, through {name}")


def _followed(name: str) -> str:
    return posixpath.normpath(name) if name.startswith("s3://") else os.path.realpath(name)


def _is_inside(name: str, settings: Settings) -> bool:
    roots = [own for root in listed(settings.allowed_sources) for own in (root, _followed(root))]
    return any(PurePath(name).is_relative_to(root) for root in roots)
