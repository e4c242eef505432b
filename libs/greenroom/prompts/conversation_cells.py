"""Reads the cells of a data file's row as text, flags and chat messages. Invalid cells raise ValueError."""

import ast
import contextlib
import itertools
import json
import re
from typing import Any, NamedTuple

SYSTEM, USER, ASSISTANT = "system", "user", "assistant"
MASKED = "assistant, of weight 0"  # a turn with no loss on it; this text is part of data digests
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
TURN_LIST = re.compile(r"""\s*\[\s*\{\s*(["'])""")


class Message(NamedTuple):
    """One chat message. Its repr decides a job's validation split, so neither it nor its fields may be renamed."""

    role: str
    content: str


Messages = tuple[Message, ...]


class RowCells(dict[str, Any]):
    """A row by column. `unused` lists what has a value and has not been read, so that the user can be warned."""

    def __init__(self, cells: dict[str, Any]) -> None:
        super().__init__(cells)
        self.unused = {column: None for column, value in cells.items() if _has_value(value)}

    def take(self, column: str) -> Any:
        """The raw value of a column, which then counts as used."""
        self.unused.pop(column, None)
        return self.get(column)

    def text(self, column: str) -> str:
        return _text(self.take(column), column)

    def decoded(self, column: str) -> Any:
        """The value of a column. A CSV cell may hold a list of messages, as JSON or as pandas writes it."""
        value, pattern = self.take(column), TURN_LIST if column == "chat_history" else MESSAGE_LIST
        if not (isinstance(value, str) and (start := pattern.match(value))):
            return value
        try:
            return json.loads(value) if start[1] == '"' else ast.literal_eval(value.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise ValueError(f"{column} starts like a list of messages, but cannot be read as one") from None

    def messages_or_text(self, column: str) -> Messages | str:
        if isinstance(value := self.decoded(column), list):
            return tuple(self._training_message(item, column) for item in value)
        return _text(value, column)

    def messages(self, column: str, role: str) -> Messages:
        """The messages of a column. Plain text is one message from `role`."""
        if not isinstance(value := self.messages_or_text(column), str):
            return value
        return (Message(role, value.strip()),) if value.strip() else ()

    def prompt(self, column: str) -> Messages:
        """The messages of a prompt column. Alpaca's `input` is appended to its `instruction`."""
        prompt = self.messages(column, USER)
        if column == "instruction" and (detail := self.text("input").strip()):
            return (Message(USER, "\n\n".join([*(message.content for message in prompt), detail])),)
        return prompt

    def context(self) -> Messages:
        """What optional columns put before the prompt: a system message, and a `history` of [question, answer]."""
        system = self.text(SYSTEM if _has_value(self.get(SYSTEM)) else "system_prompt").strip()
        pairs = self.take("history") if _has_value(self.get("history")) else []
        with contextlib.suppress(ValueError, RecursionError):
            pairs = json.loads(pairs) if isinstance(pairs, str) else pairs
        if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            raise ValueError('history must be a list of pairs, such as [["Hi", "Hello"]]')
        roles = itertools.cycle((USER, ASSISTANT))
        turns = tuple(Message(next(roles), _text(text, "history").strip()) for pair in pairs for text in pair)
        return (Message(SYSTEM, system), *turns) if system else turns

    def label(self, is_expected: bool) -> bool | None:
        """In shapes that usually have no label, the column may hold a topic, so only true and false count."""
        text = "" if self.get("label") is None else str(self["label"]).strip().casefold()
        if text and text not in BOOLEANS and is_expected:
            raise ValueError(f"label must be true or false, not {text[:40]!r}")
        if not is_expected and text not in ("true", "false"):
            return None
        self.take("label")
        return BOOLEANS.get(text)

    def check_trainable(self) -> None:
        _refuse_untrainable(self, "it")
        if _has_value(weight := self.take("weight")) and _flag(weight) is not True:
            raise ValueError("rows cannot be weighted; leave a row out, or give a message the weight 0")

    def raw_messages(self, column: str) -> Messages | None:
        """The messages of a column as they are written, with any role. None if it holds no list."""
        items = self.decoded(column)
        return tuple(_message(_lower_keys(item), column) for item in items) if isinstance(items, list) else None

    def _training_message(self, item: Any, column: str) -> Message:
        """A message with one of the standard roles, its loss mask applied, and its content stripped."""
        keys = _lower_keys(item)
        _refuse_untrainable(keys, f"a message of {column}")
        name, content = _message(keys, column)
        if (role := ROLES.get(name)) is None:
            raise ValueError(f"{column} has the role {name[:40]!r}; use system, user or assistant")
        for key, trains in LOSS_KEYS.items():
            if role == ASSISTANT and _has_value(keys.get(key)):
                if (flag := _flag(keys[key])) is None:
                    raise ValueError(f"a {key} of {column} is {str(keys[key])[:40]!r}; use 1 to train on a turn, or 0")
                role = ASSISTANT if flag == trains else MASKED
        used = ("role", "from", "content", "value", *LOSS_KEYS)
        self.unused |= {f"the {key} of a message": None for key in keys if key not in used and _has_value(keys[key])}
        return Message(role, content.replace("\r\n", "\n").strip())


def _message(keys: dict[str, Any], column: str) -> Message:
    """A message in OpenAI's or ShareGPT's form, with its role in lower case and its content as written."""
    role, content = keys.get("role", keys.get("from")), keys.get("content", keys.get("value"))
    if role is None or content is None:
        raise ValueError(f"each message of {column} needs a role and a content")
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        if any(_has_value(part.get(key)) for part in content for key in LOSS_KEYS):
            raise ValueError(f"a part of a message of {column} has a weight; only a whole turn can have one")
        content = "".join(_text(part.get("text"), column) for part in content)
    text = _text(content, f"a content of {column}")
    return Message(str(role).strip().casefold(), content if isinstance(content, str) else text)


def _text(value: Any, column: str) -> str:
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{column} must be text")
    text = "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)
    if not text.isascii() and text != text.encode(errors="replace").decode():  # a Python literal can spell one
        raise ValueError(f"{column} holds half of a character (a lone surrogate)")
    return text.replace("\r\n", "\n")


def _flag(value: Any) -> bool | None:
    """None if the value is neither true nor false."""
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        return {0.0: False, 1.0: True}.get(float(value))
    return BOOLEANS.get(str(value).strip().casefold())


def _has_value(value: Any) -> bool:
    return value not in (None, [], {}) and not (isinstance(value, str) and value.strip() in ("", "[]"))


def _refuse_untrainable(values: dict[str, Any], subject: str) -> None:
    """Refuses tools and media, because the text would mean something else without them."""
    if key := next((key for key in UNTRAINABLE_KEYS if _has_value(values.get(key))), None):
        raise ValueError(f"{subject} has {key}, which cannot be trained on")


def _lower_keys(item: Any) -> dict[str, Any]:
    return {str(key).strip().casefold(): value for key, value in item.items()} if isinstance(item, dict) else {}
