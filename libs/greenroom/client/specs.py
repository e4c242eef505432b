"""Turning users' dicts and KEY=VALUE changes into messages, and collecting all of their faults."""

import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from google.protobuf.message import Message

from greenroom.core.errors import BadInput, Fault, raise_faults
from greenroom.core.io.parsing import parse_yaml
from greenroom.core.io.proto_json import fill
from greenroom.prompts.conversations import read_conversations
from greenroom.v1.generation_pb2 import Conversation
from greenroom.v1.job_pb2 import TrainSpec
from greenroom.v1.submission_pb2 import Spec

CALIBRATION_BYTES = 2**18  # more text than calibration reads

Document = Mapping[str, Any]


def as_conversation(given: Conversation | Document) -> Conversation:
    if isinstance(given, Conversation):
        return given
    raise_faults(fill(conversation := Conversation(), given))
    return conversation


@contextlib.contextmanager
def raising_all(faults: list[Fault], field: str = "") -> Iterator[None]:
    """Runs the block, and then raises `faults` together with the block's, so that the user sees them all at once.

    If the block's BadInput names no field, it is reported under `field`.
    """
    try:
        yield
    except BadInput as error:
        raise_faults(faults + (error.faults_or(field) if field else error.faults))
        raise
    raise_faults(faults)


def parse_spec(spec: Spec | Document | None) -> tuple[Spec, list[Fault]]:
    """Returns the valid part of a submission's spec, and the faults of the rest. `calibration` may name a file."""
    if isinstance(spec, Spec):
        return spec, []
    message, faults = Spec(), list[Fault]()
    if isinstance(spec, dict) and isinstance(path := spec.get("calibration"), str | Path):
        try:
            message.calibration.extend(read_conversations(Path(path).expanduser(), CALIBRATION_BYTES))
        except (BadInput, RuntimeError) as error:  # the latter for a ~user who does not exist
            faults += getattr(error, "faults", None) or [Fault("calibration", str(error))]
        spec = spec | {"calibration": None}
    return message, faults + fill(message, {} if spec is None else spec)


def parse_train_spec(spec: TrainSpec | Document | None) -> tuple[TrainSpec, list[Fault]]:
    """Returns the valid part of a training spec, and the faults of the rest. `formatter` may name a submission."""
    if isinstance(spec, TrainSpec):
        return spec, []
    if isinstance(spec, dict) and isinstance(name := spec.get("formatter"), str):
        spec = spec | {"formatter": None, "formatter_of": name}
    return (message := TrainSpec()), fill(message, {} if spec is None else spec)


def changed_paths(changes: Document, prefix: str = "") -> Iterator[str]:
    """Yields the dotted path of each value, null ones included, for an update mask."""
    for key, value in changes.items():
        path = prefix + str(key).strip().lower()
        has_fields = isinstance(value, dict) and value and not prefix and path != "chat_template_kwargs"
        yield from changed_paths(value, f"{path}.") if has_fields else [path]


def with_changes(document: Any, assignments: Iterable[str], kind: type[Message] = Spec) -> dict[str, Any]:
    """Applies `--set` arguments such as generation_params.best_of=4."""
    if not isinstance(document, dict | None):
        raise BadInput("a spec must hold keys and values, such as `profile: int8`")
    changed = {str(key).strip().lower(): copy.copy(value) for key, value in (document or {}).items()}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise BadInput(f"--set takes KEY=VALUE, not {assignment!r}")
        section, _, name = key.strip().lower().rpartition(".")
        if section and not isinstance(changed.get(section), dict):
            changed[section] = {}
        target = changed[section] if section else changed
        for spelling in [known for known in target if str(known).strip().lower() == name]:
            del target[spelling]
        target[name] = _value(kind, section, name, text)
    return changed


def _value(kind: type[Message], section: str, name: str, text: str) -> Any:
    """Reads a `--set` value: as typed for a text field, and as YAML for any other."""
    parent = kind.DESCRIPTOR.fields_by_name.get(section)
    field = (parent.message_type if parent and parent.message_type else kind.DESCRIPTOR).fields_by_name.get(name)
    if field and field.type == field.TYPE_STRING and text != "null":
        # YAML would read "{bot_name}:" as a mapping. Templates take \n, since a line break is hard to type in a shell.
        return text.replace("\\n", "\n").replace("\\t", "\t") if section else text
    try:
        value = parse_yaml(text)
    except (yaml.YAMLError, ValueError, RecursionError):
        return text
    return text if value is None and text.strip() not in ("null", "~") else value
