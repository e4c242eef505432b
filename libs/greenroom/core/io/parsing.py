"""Parses users' JSON and YAML, with limits on size and with repeated keys refused."""

import collections
import itertools
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from greenroom.core.errors import BadInput
from greenroom.core.units import GIB, MIB

MAX_DOCUMENT_BYTES = 8 * MIB
MAX_ALIASED_VALUES = 100_000
SURROGATE_ESCAPE, LONE_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]"), re.compile("[\ud800-\udfff]")


def read_bytes(path: Path, max_bytes: int, name: str = "") -> bytes:
    """The content of a user's file, which messages call `name`. Raises BadInput if it is unreadable or too large."""
    try:
        with path.open("rb") as file:
            if path.stat().st_size <= max_bytes and len(data := file.read(max_bytes + 1)) <= max_bytes:
                return data
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read {name or path}: {getattr(error, 'strerror', error)}") from None
    limit = f"{max_bytes // GIB} GiB" if max_bytes >= GIB else f"{max_bytes // MIB} MiB"
    raise BadInput(f"{name or path} is over the limit of {limit}")


def read_document(path: Path) -> Any:
    """The parsed content of a JSON or YAML file."""
    data = read_bytes(path, MAX_DOCUMENT_BYTES)
    try:
        return parse_json(data) if path.suffix.lower() in (".json", ".jsonl") else parse_yaml(data)
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply") from None
    except (ValueError, yaml.YAMLError) as error:
        hint = '\nA template needs double quotes, as in "{bot_name}:".' if b"_template" in data else ""
        raise BadInput(f"cannot parse {path}: {error}".replace('in "<byte string>", ', "") + hint) from None


def parse_json(data: str | bytes) -> Any:
    """Raises ValueError for invalid JSON, a repeated key, a lone surrogate or too deep a nesting."""

    def checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        _refuse_repeated_keys(key for key, _ in pairs)
        return dict(pairs)

    try:
        document = json.loads(data, object_pairs_hook=checked)
        if not isinstance(data, str) or SURROGATE_ESCAPE.search(data):
            _refuse_lone_surrogates(json.dumps(document, ensure_ascii=False))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return document


def parse_yaml(data: str | bytes) -> Any:
    return yaml.load(data, _Loader)


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        _refuse_expansion(node)
        return super().construct_document(node)

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> Any:
        # PyYAML does not join the surrogate pair of an escaped emoji.
        text = super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        _refuse_lone_surrogates(text)
        return text

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        _refuse_repeated_keys(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        return super().construct_mapping(node, deep)


def _refuse_expansion(root: yaml.Node) -> None:
    """Refuses a YAML bomb: a few aliases can expand to gigabytes as soon as a later step copies the document."""
    sizes: dict[yaml.Node, tuple[int, int]] = {}

    def size(node: yaml.Node) -> tuple[int, int]:
        """The number of values and of characters in a node, with every alias expanded."""
        if node not in sizes:
            if isinstance(node, yaml.ScalarNode):
                sizes[node] = 1, len(node.value)
            else:
                children = node.value if isinstance(node, yaml.SequenceNode) else itertools.chain(*node.value)
                parts = [*map(size, children)]
                sizes[node] = 1 + sum(values for values, _ in parts), sum(characters for _, characters in parts)
        return sizes[node]

    values, characters = size(root)
    if values - len(sizes) > MAX_ALIASED_VALUES or characters > MAX_DOCUMENT_BYTES:
        limits = f"{MAX_ALIASED_VALUES:,} values, or {MAX_DOCUMENT_BYTES // MIB} MiB in all"
        raise ValueError(f"its aliases stand for more than the limit of {limits}")


def _refuse_lone_surrogates(text: str) -> None:
    """JSON and YAML can spell half of a surrogate pair, which cannot be encoded as UTF-8 and so cannot be stored."""
    if half := LONE_SURROGATE.search(text):
        where = text[max(0, half.start() - 30) : half.end()]
        raise ValueError(f"{where!a} ends in half of a character (a lone surrogate), such as a cut-off emoji")


def _refuse_repeated_keys(keys: Iterable[str]) -> None:
    """The parsers would silently keep only the last value of a repeated key."""
    for key, count in collections.Counter(key.lower() for key in keys).items():
        if count > 1:
            raise ValueError(f"the key {key} appears {count} times")
