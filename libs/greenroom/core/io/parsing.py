"""Users' JSON and YAML, in which a repeated key is a fault."""

import collections
import itertools
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from greenroom.core.errors import BadInput
from greenroom.core.settings import MIB

MAX_DOCUMENT_BYTES = 8 * MIB
MAX_ALIASED_VALUES = 100_000
SURROGATE_ESCAPE, HALF_CHARACTER = re.compile(r"\\u[dD][89a-fA-F]"), re.compile("[\ud800-\udfff]")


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
        return parse_json(data) if path.suffix.lower() in (".json", ".jsonl") else parse_yaml(data)
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply") from None
    except (ValueError, yaml.YAMLError) as error:
        hint = '\nA template needs double quotes, as in "{bot_name}:".' if b"_template" in data else ""
        raise BadInput(f"cannot parse {path}: {error}".replace('in "<byte string>", ', "") + hint) from None


def parse_json(data: str | bytes) -> Any:
    def checked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        _refuse_repeats(key for key, _ in pairs)
        return dict(pairs)

    document = json.loads(data, object_pairs_hook=checked)
    if not isinstance(data, str) or SURROGATE_ESCAPE.search(data):
        _refuse_half_characters(json.dumps(document, ensure_ascii=False))
    return document


def parse_yaml(data: str | bytes) -> Any:
    return yaml.load(data, _Loader)


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        _refuse_expansion(node)
        return super().construct_document(node)

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> Any:
        # The parser leaves the two halves of an escaped emoji apart.
        text = super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        _refuse_half_characters(text)
        return text

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        _refuse_repeats(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        return super().construct_mapping(node, deep)


def _refuse_expansion(root: yaml.Node) -> None:
    """A few aliases can stand for gigabytes, which the parser shares and every later step would copy."""
    sizes: dict[yaml.Node, tuple[int, int]] = {}

    def size(node: yaml.Node) -> tuple[int, int]:
        """Its values and its characters, with every alias written out."""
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


def _refuse_half_characters(text: str) -> None:
    """JSON and YAML can spell half of a surrogate pair, which is no character, and which nothing can store."""
    if half := HALF_CHARACTER.search(text):
        where = text[max(0, half.start() - 30) : half.end()]
        raise ValueError(f"{where!a} ends in half of a character (a lone surrogate), such as a cut-off emoji")


def _refuse_repeats(keys: Iterable[str]) -> None:
    """The parsers would keep the last, and lose the others without a word."""
    for key, count in collections.Counter(key.lower() for key in keys).items():
        if count > 1:
            raise ValueError(f"the key {key} appears {count} times")
