"""The shapes that a conversation can have in a file's row, and the columns that identify each.

To add a shape, write a function and add it to SHAPES. It takes the row and the names of its columns, and returns a
Row or a Conversation. Every command that reads conversations or training data then accepts it:

    def _dialog(cells: RowCells, column: str) -> Row:
        return split_at_first_reply(cells.messages(column, USER), column)
"""

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from greenroom.core.errors import Fault, refuse
from greenroom.core.io.proto_json import fill
from greenroom.core.io.tabular import Layout, cell
from greenroom.core.io.validation import violations
from greenroom.core.sequences import common_start
from greenroom.prompts.conversation_cells import (
    ASSISTANT,
    BOOLEANS,
    MASKED_ASSISTANT,
    OBJECT_LIST,
    ROLES,
    SYSTEM,
    USER,
    Message,
    Messages,
    RowCells,
    as_message,
    has_value,
)
from greenroom.v1.generation_pb2 import Conversation

PERSONA_COLUMNS = ("bot_name", "user_name", "memory")
PROMPT_COLUMNS = ("prompt", "messages", "question", "instruction", "input", "text")


class Row(NamedTuple):
    """A prompt with one reply, or with a chosen and a rejected one. Plain strings get no chat template."""

    prompt: Messages | str
    replies: tuple[Messages | str, ...]
    label: bool | None = None
    bot_name: str = ""
    user_name: str = ""
    conversation_id: str = ""
    place: str = ""  # in the file, such as "line 3"
    unused: tuple[str, ...] = ()  # columns and message keys that have a value and were not read


def _preference_pair(cells: RowCells, *columns: str) -> Row:
    if absent := [column for column in columns if cells[column] is None]:
        raise ValueError(f"{absent[0]} is missing")
    chosen, rejected = map(cells.messages_or_text, columns)
    _non_empty(chosen or rejected, columns[0])
    prompt = next(filter(None, (_prompt(cells, key) for key in ("prompt", "question", "instruction", "input"))), ())
    if isinstance(chosen, str) and isinstance(rejected, str) and not prompt:
        start = os.path.commonprefix([chosen, rejected])  # noqa: RUF071
        cut = max(0, *map(start.rfind, " \n"))  # so that no word is split
        return Row(start[:cut], (chosen[cut:], rejected[cut:]))
    sides = [cells.messages(column, ASSISTANT) or (Message(ASSISTANT, ""),) for column in columns]
    if not prompt or all(side[0].role not in (ASSISTANT, MASKED_ASSISTANT) for side in sides):
        # Each side is a whole conversation, so their common start is the prompt.
        shared = min(common_start(*sides), *(len(side) - 1 for side in sides))
        missing = tuple(message for message in prompt if message not in sides[0])
        if missing and missing[-1].role == USER:  # the prompt column rewords their start, and does not precede it
            cells.unused["a prompt that chosen and rejected replace"], missing = None, ()
        prompt, sides = (*missing, *sides[0][:shared]), [side[shared:] for side in sides]
    return Row(prompt, tuple(map(_up_to_last_reply, sides, columns)))


def _chat(cells: RowCells, column: str) -> Row:
    if isinstance(messages := cells.messages_or_text(column), str):
        raise ValueError(f'{column} must be a list such as [{{"role": "user", "content": "Hi"}}, ...]')
    return split_at_first_reply(messages, column)._replace(label=_label(cells, is_expected=False))


def _prompt_and_reply(cells: RowCells, prompt: str, reply: str) -> Row:
    replies = (_up_to_last_reply(_non_empty(cells.messages(reply, ASSISTANT), reply), reply),)
    return Row(_non_empty(_prompt(cells, prompt), prompt), replies, _label(cells, is_expected=reply == "completion"))


def _plain_text(cells: RowCells, column: str) -> Row:
    return Row("", (_non_empty(cells.text(column), column),))


def _native(cells: RowCells, *_: str) -> Conversation:
    """Greenroom's form, whose columns are the fields of a Conversation."""
    document = {key: cells.take(key) or None for key in (*PERSONA_COLUMNS, "prompt")}
    return parse_conversation(document | {"chat_history": cells.decoded("chat_history", OBJECT_LIST) or None})


def _prompt_only(cells: RowCells, *_: str) -> Conversation:
    """A user's message, or a list of messages. A panel's id depends on the exact text and senders read here."""
    column = next((column for column in PROMPT_COLUMNS if has_value(cells.get(column))), "prompt")
    if isinstance(items := cells.decoded(column), list):
        return up_to_last_user_turn(cells, tuple(as_message(item, column) for item in items))
    text = _non_empty(cell(cells, *PROMPT_COLUMNS).replace("\r\n", "\n"), "its prompt")
    detail = cell(cells, "input") if cell(cells, "instruction") == text else ""
    turn = {"sender": USER, "message": f"{text}\n\n{detail}".strip()}
    return parse_conversation({key: cells.get(key) or None for key in PERSONA_COLUMNS} | {"chat_history": [turn]})


Shapes = dict[Layout, Callable[..., Row | Conversation]]

# A row that fits several shapes takes the first. Add new ones at the end, so that existing files keep their digests.
SHAPES: Shapes = {
    ("chosen", "rejected"): _preference_pair,
    ("messages",): _chat,
    ("prompt", "completion"): _prompt_and_reply,
    ("prompt", "response"): _prompt_and_reply,
    ("question", "answer"): _prompt_and_reply,
    ("instruction", "output"): _prompt_and_reply,
    ("input", "output"): _prompt_and_reply,
    ("text",): _plain_text,
    ("chat_history",): _native,
}
# Tried before SHAPES where a model is to write the reply, so that the row need not have one.
SHAPES_WITHOUT_REPLY: Shapes = {
    ("chat_history",): _native,
    **{(column,): _prompt_only for column in PROMPT_COLUMNS},
}


def parse_conversation(document: dict[str, Any]) -> Conversation:
    """Validates a conversation in Greenroom's form. A fault that several turns share is reported for the first."""
    first: dict[str, Fault] = {}
    for fault in fill(conversation := Conversation(), document) or violations(conversation):
        first.setdefault(re.sub(r"\[\d+\]", "", str(fault)), fault)
    refuse([*first.values()])
    return conversation


def split_at_first_reply(messages: Messages, column: str) -> Row:
    first = next((at for at, message in enumerate(messages) if message.role == ASSISTANT), len(messages))
    return Row(messages[:first], (_up_to_last_reply(messages[first:], column),))


def up_to_last_user_turn(cells: RowCells, messages: Messages) -> Conversation:
    """The conversation that a model is to answer. System messages are appended to the row's memory."""
    system = "\n\n".join(content for role, content in messages if ROLES.get(role) == SYSTEM)
    turns = [
        {"sender": {"human": USER, MASKED_ASSISTANT: ASSISTANT}.get(role, role), "message": content}
        for role, content in messages
        if ROLES.get(role) != SYSTEM
    ]
    while turns and turns[-1]["sender"] != USER:
        turns.pop()
    if not turns:
        raise ValueError("it has no turn of the user's")
    persona = {key: cells.get(key) or None for key in PERSONA_COLUMNS}
    return parse_conversation(
        persona | {"memory": f"{persona['memory'] or ''}\n\n{system}".strip(), "chat_history": turns}
    )


def _up_to_last_reply(messages: Messages, column: str) -> Messages:
    if not (replies := [at for at, message in enumerate(messages) if message.role == ASSISTANT]):
        raise ValueError(f"{column} has no turn of the assistant's to learn")
    return messages[: replies[-1] + 1]


def _prompt(cells: RowCells, column: str) -> Messages:
    """The messages of a prompt column. Alpaca's `input` is appended to its `instruction`."""
    prompt = cells.messages(column, USER)
    if column == "instruction" and (detail := cells.text("input").strip()):
        return (Message(USER, "\n\n".join([*(message.content for message in prompt), detail])),)
    return prompt


def _label(cells: RowCells, is_expected: bool) -> bool | None:
    """In shapes that usually have no label, the column may hold a topic or a class, so only true and false count."""
    text = "" if cells.get("label") is None else str(cells["label"]).strip().casefold()
    if text and text not in BOOLEANS and is_expected:
        raise ValueError(f"label must be true or false, not {text[:40]!r}")
    if not is_expected and text not in ("true", "false"):
        return None
    cells.take("label")
    return BOOLEANS.get(text)


def _non_empty(value: Any, column: str) -> Any:
    if not (value.strip() if isinstance(value, str) else value):
        raise ValueError(f"{column} is empty")
    return value
