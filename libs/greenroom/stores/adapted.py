"""A PEFT adapter's files laid over those of its base model."""

import json
from collections.abc import Callable
from pathlib import Path

from greenroom.core.errors import BadInput, Fault
from greenroom.core.progress import Report
from greenroom.stores.source import ADAPTER_CONFIG, CHECKPOINT_FILE, HUB_REPO, OUTWARD, Source, locate


class AdaptedSource:
    """Its revision pins both: the adapter's, a plus sign, and the base's."""

    def __init__(
        self, adapter: Source, where: str, base_revision: str, open_base: Callable[[str, str], Source]
    ) -> None:
        try:
            config = json.loads(adapter.read(ADAPTER_CONFIG))
            name, revision = locate(_beside(config["base_model_name_or_path"], where))
        except (ValueError, KeyError, TypeError, BadInput):
            raise BadInput.of(
                Fault("model", f"{ADAPTER_CONFIG} names no base_model_name_or_path that exists")
            ) from None
        if not HUB_REPO.fullmatch(name) and not Path(where).is_absolute():  # a download must not name local files
            raise BadInput.of(Fault("model", f"the adapter's base model {name} is not a Hugging Face repo"))
        if OUTWARD.search(revision := base_revision or revision or str(config.get("revision") or "")):
            raise BadInput.of(Fault("model", f"{ADAPTER_CONFIG} names the revision {revision!r}, which cannot be one"))
        self._adapter, self._base = adapter, open_base(name, revision)
        self._own = {name: entry for name, entry in adapter.files.items() if CHECKPOINT_FILE.fullmatch(name)}
        self.files, self.revision = self._base.files | self._own, f"{adapter.revision}+{self._base.revision}"

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        return self._owner(name).read(name, offset, length)

    def content_id(self, name: str) -> str:
        return self._owner(name).content_id(name)

    def is_local(self, name: str) -> bool:
        return self._owner(name).is_local(name)

    def fetch(self, name: str, report: Report) -> Path:
        return self._owner(name).fetch(name, report)

    def check_unchanged(self) -> None:
        self._adapter.check_unchanged()
        self._base.check_unchanged()

    def _owner(self, name: str) -> Source:
        return self._adapter if name in self._own else self._base


def _beside(base: str, where: str) -> str:
    """A relative path is from where the training ran, which is usually above the adapter."""
    folders = [Path(where), *Path(where).parents] if Path(where).is_absolute() else []
    return next(
        (str((folder / base).resolve()) for folder in folders if (folder / base / "config.json").is_file()), base
    )
