"""A source that overlays a PEFT adapter's files on those of its base model."""

import json
from collections.abc import Callable
from pathlib import Path

from greenroom.core.errors import BadInput, Fault
from greenroom.core.progress import Report
from greenroom.stores.source import ADAPTER_CONFIG, CHECKPOINT_FILE, HUB_REPO, OUTWARD, Source, locate


class AdaptedSource:
    """An adapter with its base model. Its revision pins both, as `<adapter's>+<base's>`."""

    def __init__(
        self, adapter: Source, adapter_path: str, base_revision: str, open_base: Callable[[str, str], Source]
    ) -> None:
        try:
            config = json.loads(adapter.read(ADAPTER_CONFIG))
            name, revision = locate(_resolve_base(config["base_model_name_or_path"], adapter_path))
        except (ValueError, KeyError, TypeError, BadInput):
            raise BadInput.of(
                Fault("model", f"{ADAPTER_CONFIG} names no base_model_name_or_path that exists")
            ) from None
        # A downloaded adapter must not name local files.
        if not HUB_REPO.fullmatch(name) and not Path(adapter_path).is_absolute():
            raise BadInput.of(Fault("model", f"the adapter's base model {name} is not a Hugging Face repo"))
        if OUTWARD.search(revision := base_revision or revision or str(config.get("revision") or "")):
            raise BadInput.of(Fault("model", f"{ADAPTER_CONFIG} names the revision {revision!r}, which cannot be one"))
        self._adapter, self._base = adapter, open_base(name, revision)
        self._adapter_files = {name: entry for name, entry in adapter.files.items() if CHECKPOINT_FILE.fullmatch(name)}
        self.files, self.revision = self._base.files | self._adapter_files, f"{adapter.revision}+{self._base.revision}"

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        return self._source_of(name).read(name, offset, length)

    def content_id(self, name: str) -> str:
        return self._source_of(name).content_id(name)

    def is_local(self, name: str) -> bool:
        return self._source_of(name).is_local(name)

    def fetch(self, name: str, report: Report) -> Path:
        return self._source_of(name).fetch(name, report)

    def check_unchanged(self) -> None:
        self._adapter.check_unchanged()
        self._base.check_unchanged()

    def _source_of(self, name: str) -> Source:
        return self._adapter if name in self._adapter_files else self._base


def _resolve_base(base: str, adapter_path: str) -> str:
    """Resolves the base's path. A relative one starts where training ran, usually a folder above the adapter."""
    folders = [Path(adapter_path), *Path(adapter_path).parents] if Path(adapter_path).is_absolute() else []
    candidates = (folder / base for folder in folders)
    return next((str(path.resolve()) for path in candidates if (path / "config.json").is_file()), base)
