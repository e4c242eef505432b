"""A user's files of conversations."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from greenroom.core.errors import BadInput, Fault, refuse
from greenroom.core.io.parsing import parse_json, read_document
from greenroom.core.io.proto_json import fill
from greenroom.core.io.tabular import Cells, cell, read_rows
from greenroom.core.io.validation import violations
from greenroom.core.settings import MIB
from greenroom.v1.generation_pb2 import Conversation

MAX_BYTES = 12 * MIB  # which fit in one message
ROLES = {"developer": "system", "human": "user"}
PROMPT_COLUMNS = ("prompt", "messages", "question", "instruction", "input", "text")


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


def read_prompts(path: Path) -> list[Conversation]:
    """Rows that are conversations, or that have a user's message or a list of messages in a usual column."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_conversations(path)
    return read_rows(path, [(column,) for column in ("chat_history", *PROMPT_COLUMNS)], _prompt)


def _prompt(cells: Cells, _: str) -> Conversation:
    document = {key: cells[key] for key in ("bot_name", "user_name", "memory") if cells.get(key)}
    if "chat_history" in cells:
        document |= {key: cells[key] for key in ("prompt", "chat_history") if key in cells}
    elif isinstance(messages := next(filter(None, map(cells.get, PROMPT_COLUMNS)), None), list):
        said = _of_messages(messages)
        document |= said | {"memory": f"{document.get('memory', '')}\n\n{said['memory']}".strip()}
    elif text := cell(cells, *PROMPT_COLUMNS).replace("\r\n", "\n"):
        detail = cell(cells, "input") if cell(cells, "instruction") == text else ""
        document["chat_history"] = [{"sender": "user", "message": f"{text}\n\n{detail}".strip()}]
    else:
        raise ValueError("its prompt is empty")
    if system := cell(cells, "system", "system_prompt"):
        document["memory"] = f"{system}\n\n{document.get('memory', '')}".strip()
    if faults := fill(conversation := Conversation(), document) or violations(conversation):
        raise ValueError("; ".join(map(str, faults)))
    return conversation


def _of_messages(messages: list[Any]) -> dict[str, Any]:
    """Up to the user's last turn."""
    if not all(isinstance(own, dict) and isinstance(own.get("content"), str) and "role" in own for own in messages):
        raise ValueError("each message needs a role and a content")
    said = [(ROLES.get(role := str(own["role"]).casefold(), role), own["content"]) for own in messages]
    turns = [{"sender": role, "message": text} for role, text in said if role != "system"]
    while turns and turns[-1]["sender"] != "user":
        turns.pop()
    if not turns:
        raise ValueError("it has no turn of the user's")
    return {"memory": "\n\n".join(text for role, text in said if role == "system"), "chat_history": turns}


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
