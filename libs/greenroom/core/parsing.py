"""Users' JSON and YAML, in which a repeated key is a fault."""

import collections
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from greenroom.core.errors import BadInput
from greenroom.core.settings import MIB

MAX_DOCUMENT_BYTES = 8 * MIB


def read_document(path: Path) -> Any:
    """The content of a JSON or YAML file."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_DOCUMENT_BYTES + 1)
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if len(data) > MAX_DOCUMENT_BYTES:
        raise BadInput(f"{path} is over the limit of {MAX_DOCUMENT_BYTES // MIB} MiB")
    try:
        return parse_json(data) if path.suffix.lower() in (".json", ".jsonl") else yaml.load(data, _Loader)
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply") from None
    except (ValueError, yaml.YAMLError) as error:
        hint = '\nA template needs double quotes, as in "{bot_name}:".' if b"_template" in data else ""
        raise BadInput(f"cannot parse {path}: {error}".replace('in "<byte string>", ', "") + hint) from None


def parse_json(data: str | bytes) -> Any:
    def checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        _refuse_repeats(key for key, _ in pairs)
        return dict(pairs)

    return json.loads(data, object_pairs_hook=checked)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        _refuse_repeats(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        return super().construct_mapping(node, deep)


def _refuse_repeats(keys: Iterable[str]) -> None:
    """The parsers would keep the last, and lose the others without a word."""
    for key, count in collections.Counter(key.lower() for key in keys).items():
        if count > 1:
            raise ValueError(f"the key {key} appears {count} times")
