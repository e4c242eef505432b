"""Chooses the kind of source for a model's name, and joins an adapter to its base."""

import re

from greenroom.core.settings import Settings
from greenroom.stores.adapted import AdaptedSource
from greenroom.stores.allowed_sources import require_contained
from greenroom.stores.source import ADAPTER_CONFIG, HUB_REPO, Source
from greenroom.stores.stored_source import StoredSource


def open_source(source: str, revision: str, settings: Settings, hub_token: str = "") -> Source:
    """Opens a source at a revision, or as it is now if `revision` is empty. An adapter comes with its base."""
    source_revision, _, base_revision = revision.partition("+")
    opened = _open(source, source_revision, settings, hub_token)
    if ADAPTER_CONFIG not in opened.files or any(re.match(r"model.*\.safetensors", name) for name in opened.files):
        return opened

    def open_base(base: str, at: str) -> Source:
        require_contained(source, [] if HUB_REPO.fullmatch(base) else [base], settings)
        return _open(base, at, settings, hub_token)

    return AdaptedSource(opened, source, base_revision, open_base)


def _open(source: str, revision: str, settings: Settings, hub_token: str) -> Source:
    if HUB_REPO.fullmatch(source):
        from greenroom.stores.hub import HubSource  # its client is slow to import

        return HubSource(source, revision, settings, hub_token)
    return StoredSource(source, revision, settings)
