"""Reads the cells of a data file's row as text, flags and chat messages. Invalid cells raise ValueError."""

import ast
import contextlib
import json
import re
from typing import Any, NamedTuple

SYSTEM, USER, ASSISTANT = "system", "user", "assistant"
MASKED_ASSISTANT = "assistant, of weight 0"  # a turn with no loss on it; this text is part of data digests
ROLES = {
    **dict.fromkeys((SYSTEM, "developer"), SYSTEM),
    **dict.fromkeys((USER, "human"), USER),
    **dict.fromkeys((ASSISTANT, "gpt", "model", "bot"), ASSISTANT),
}
BOOLEANS = {
    **dict.fromkeys(("true", "1", "1.0", "yes", "good"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "bad"), False),
}
# The keys with which OpenAI, axolotl and torchtune say whether to train on a message, and the value that means yes.
LOSS_KEYS = {"weight": True, "train": True, "training": True, "masked": False}
UNTRAINABLE_KEYS = ("tools", "functions", "tool_calls", "function_call", "image", "images", "audio", "train_detail")
MESSAGE_LIST = re.compile(r"""\s*\[\s*\{\s*(["'])(role|content|from|value)\1""")
OBJECT_LIST = re.compile(r"""\s*\[\s*\{\s*(["'])""")


class Message(NamedTuple):
    """One chat message. Its repr decides a job's validation split, so neither it nor its fields may be renamed."""

    role: str
    content: str


Messages = tuple[Message, ...]


class RowCells(dict[str, Any]):
    """A row by column. `unused` lists what has a value and has not been read, so that the user can be warned."""

    def __init__(self, cells: dict[str, Any]) -> None:
        super().__init__(cells)
        self.unused = {column: None for column, value in cells.items() if has_value(value)}

    def take(self, column: str) -> Any:
        """The raw value of a column, which then counts as used."""
        self.unused.pop(column, None)
        return self.get(column)

    def text(self, column: str) -> str:
        return as_text(self.take(column), column)

    def decoded(self, column: str, pattern: re.Pattern[str] = MESSAGE_LIST) -> Any:
        """The value of a column. Text that starts with `pattern` is a list, as JSON or as pandas writes it to CSV."""
        value = self.take(column)
        if not (isinstance(value, str) and (start := pattern.match(value))):
            return value
        try:
            return json.loads(value) if start[1] == '"' else ast.literal_eval(value.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise ValueError(f"{column} starts like a list of messages, but cannot be read as one") from None

    def messages_or_text(self, column: str) -> Messages | str:
        if isinstance(value := self.decoded(column), list):
            return tuple(self._training_message(item, column) for item in value)
        return as_text(value, column)

    def messages(self, column: str, role: str) -> Messages:
        """The messages of a column. Plain text is one message from `role`."""
        if not isinstance(value := self.messages_or_text(column), str):
            return value
        return (Message(role, value.strip()),) if value.strip() else ()

    def _training_message(self, item: Any, column: str) -> Message:
        """A message with one of the standard roles, its loss mask applied, and its content stripped."""
        keys = _lower_keys(item)
        refuse_untrainable(keys, f"a message of {column}")
        name, content = as_message(keys, column)
        if (role := ROLES.get(name)) is None:
            raise ValueError(f"{column} has the role {name[:40]!r}; use system, user or assistant")
        for key, trains in LOSS_KEYS.items():
            if role == ASSISTANT and has_value(keys.get(key)):
                if (flag := as_flag(keys[key])) is None:
                    raise ValueError(f"a {key} of {column} is {str(keys[key])[:40]!r}; use 1 to train on a turn, or 0")
                role = ASSISTANT if flag == trains else MASKED_ASSISTANT
        used = ("role", "from", "content", "value", *LOSS_KEYS)
        self.unused |= {f"the {key} of a message": None for key in keys if key not in used and has_value(keys[key])}
        return Message(role, content.replace("\r\n", "\n").strip())


def as_message(item: Any, column: str) -> Message:
    """A message in OpenAI's or ShareGPT's form, with its role in lower case and its content as written."""
    keys = _lower_keys(item)
    role, content = keys.get("role", keys.get("from")), keys.get("content", keys.get("value"))
    if role is None or content is None:
        raise ValueError(f"each message of {column} needs a role and a content")
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        if any(has_value(part.get(key)) for part in content for key in LOSS_KEYS):
            raise ValueError(f"a part of a message of {column} has a weight; only a whole turn can have one")
        content = "".join(as_text(part.get("text"), column) for part in content)
    text = as_text(content, f"a content of {column}")
    return Message(str(role).strip().casefold(), content if isinstance(content, str) else text)


def as_text(value: Any, column: str) -> str:
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{column} must be text")
    text = "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)
    if not text.isascii() and text != text.encode(errors="replace").decode():  # a Python literal can spell one
        raise ValueError(f"{column} holds half of a character (a lone surrogate)")
    return text.replace("\r\n", "\n")


def as_flag(value: Any) -> bool | None:
    """None if the value is neither true nor false."""
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        return {0.0: False, 1.0: True}.get(float(value))
    return BOOLEANS.get(str(value).strip().casefold())


def has_value(value: Any) -> bool:
    return value not in (None, [], {}) and not (isinstance(value, str) and value.strip() in ("", "[]"))


def refuse_untrainable(values: dict[str, Any], subject: str) -> None:
    """Refuses tools and media, because the text would mean something else without them."""
    if key := next((key for key in UNTRAINABLE_KEYS if has_value(values.get(key))), None):
        raise ValueError(f"{subject} has {key}, which cannot be trained on")


def _lower_keys(item: Any) -> dict[str, Any]:
    return {str(key).strip().casefold(): value for key, value in item.items()} if isinstance(item, dict) else {}
