"""Parsing a panel's spec, in which a chain or an objective may be just a name, and prompts may be a file."""

import os
from collections.abc import Callable
from pathlib import Path

from greenroom.client import models
from greenroom.client.specs import Document
from greenroom.core.errors import BadInput, Fault, collecting_faults
from greenroom.core.io.proto_json import fill
from greenroom.prompts.conversations import MAX_BYTES, read_prompts
from greenroom.v1.panel_pb2 import PanelSpec

SHORT_FORMS: dict[str, Callable[[str], Document]] = {
    "objectives": lambda name: {"name": name},
    "chains": lambda arm: {"arm": arm},
    **dict.fromkeys(("prompts", "held_out"), lambda text: {"chat_history": [{"sender": "user", "message": text}]}),
}


def parse_panel_spec(spec: PanelSpec | Document, folder: Path) -> tuple[PanelSpec, list[Fault]]:
    """Returns the valid part of a spec, and the faults of the rest. Paths in it are relative to `folder`."""
    if isinstance(spec, PanelSpec):
        return spec, []
    message, document = PanelSpec(), {str(key).strip().lower(): value for key, value in spec.items()}
    faults: list[Fault] = []
    for key in ("prompts", "held_out"):
        if isinstance(document.get(key), str | Path):
            with collecting_faults(faults, key):
                getattr(message, key).extend(read_prompts(folder / Path(document.pop(key)).expanduser()))
    for key, long_form in SHORT_FORMS.items():
        if isinstance(items := document.get(key), list):
            document[key] = [long_form(item) if isinstance(item, str) else item for item in items]
    if isinstance(training := document.get("training"), dict) and isinstance(name := training.get("formatter"), str):
        document["training"] = training | {"formatter": None, "formatter_of": name}
    faults += fill(message, document)
    if message.ByteSize() > MAX_BYTES:
        raise BadInput(f"a panel takes at most {MAX_BYTES // 2**20} MiB of prompts")
    message.model = _relative_to(folder, message.model)
    for objective in message.objectives:
        objective.judge = models.resolve_judge(
            _relative_to(folder, objective.judge or objective.name, needs_slash=True)
        )
    return message, faults


def _relative_to(folder: Path, name: str, needs_slash: bool = False) -> str:
    """Makes `name` absolute if it starts with a dot or is a subfolder of `folder`. Other names stay as they are."""
    may_be_path = "/" in name if needs_slash else bool(name)
    is_path = name.startswith(".") or (may_be_path and os.path.isdir(folder / name.partition("#")[0]))  # noqa: PTH112
    return str(folder.absolute() / name) if is_path else name
