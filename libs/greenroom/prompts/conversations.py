"""A user's files of conversations."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from greenroom.core.documents import fill, parse_json, read_document
from greenroom.core.errors import BadInput, Fault, refuse
from greenroom.core.settings import MIB
from greenroom.core.validation import violations
from greenroom.v1.generation_pb2 import Conversation

MAX_BYTES = 12 * MIB  # which fit in one message


def read_conversations(path: Path, enough_bytes: int | None = None) -> list[Conversation]:
    """The conversations of a JSON Lines file, or of a JSON or YAML list: all, or the first that are enough."""
    conversations, faults, size = [], [], 0
    for place, row in _rows(path):
        conversations.append(conversation := Conversation())
        faults += _fill(conversation, row, f"{path}, {place}")
        if (size := size + conversation.ByteSize() + 1) > (enough_bytes or MAX_BYTES) or len(faults) > 20:
            break
    if size > MAX_BYTES:
        raise BadInput(f"{path} has over {MAX_BYTES // MIB} MiB of conversations; split it")
    refuse(faults)
    if not conversations:
        raise BadInput(f"{path} holds no conversations")
    return conversations


def read_conversation(path: Path) -> Conversation:
    refuse(_fill(conversation := Conversation(), read_document(path), str(path)))
    return conversation


def _fill(conversation: Conversation, document: Any, place: str) -> list[Fault]:
    faults = fill(conversation, document) or violations(conversation)
    return [Fault(f"{place}: {field}", description) for field, description in faults]


def _rows(path: Path) -> Iterator[tuple[str, Any]]:
    if path.suffix.lower() not in (".jsonl", ".ndjson"):
        rows = read_document(path)
        yield from ((f"item {n}", row) for n, row in enumerate(rows if isinstance(rows, list) else [rows], 1))
        return
    number = 0
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield f"line {number}", parse_json(line)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}, line {number}: not JSON ({error})") from None
