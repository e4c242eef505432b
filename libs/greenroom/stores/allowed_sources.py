"""Enforces `allowed_sources`: the folders and S3 prefixes that any caller may name.

Other people may write there, so neither a link nor an adapter's config may lead outside them.
"""

import os
import posixpath
from collections.abc import Iterable
from pathlib import PurePath

from greenroom.core.errors import Forbidden
from greenroom.core.settings import Settings, split_commas


def is_allowed(name: str, settings: Settings) -> bool:
    """Whether a folder or an s3:// URI lies in `allowed_sources`, both as it is written and with its links followed."""
    return _is_inside(name, settings) and "\0" not in name and _is_inside(_resolved(name), settings)


def require_contained(source: str, reached: Iterable[str], settings: Settings) -> None:
    """Raises if `source` is in `allowed_sources`, and one of the files or models that it leads to is not."""
    if _is_inside(source, settings):
        for name in reached:
            if not _is_inside(_resolved(name), settings):
                raise Forbidden(f"{source} leads out of GREENROOM_ALLOWED_SOURCES, through {name}")


def _resolved(name: str) -> str:
    return posixpath.normpath(name) if name.startswith("s3://") else os.path.realpath(name)


def _is_inside(name: str, settings: Settings) -> bool:
    roots = [form for root in split_commas(settings.allowed_sources) for form in (root, _resolved(root))]
    return any(PurePath(name).is_relative_to(root) for root in roots)
