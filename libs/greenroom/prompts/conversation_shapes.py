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

from greenroom.core.errors import Fault, raise_faults
from greenroom.core.io.proto_json import fill
from greenroom.core.io.tabular import Layout, cell
from greenroom.core.io.validation import violations
from greenroom.core.sequences import common_prefix_length
from greenroom.prompts.conversation_cells import ASSISTANT, MASKED, ROLES, SYSTEM, USER, Message, Messages, RowCells
from greenroom.v1.generation_pb2 import Conversation

PERSONA_COLUMNS = ("bot_name", "user_name", "memory")
PROMPT_COLUMNS = ("prompt", "messages", "question", "instruction", "input", "text", "conversations", "conversation")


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
    prompt = next(filter(None, map(cells.prompt, ("prompt", "question", "instruction", "input"))), ())
    if isinstance(chosen, str) and isinstance(rejected, str) and not prompt:
        start = os.path.commonprefix([chosen, rejected])  # noqa: RUF071
        cut = max(0, *map(start.rfind, " \n"))  # so that no word is split
        return Row(start[:cut], (chosen[cut:], rejected[cut:]))
    sides = [cells.messages(column, ASSISTANT) or (Message(ASSISTANT, ""),) for column in columns]
    if not prompt or all(side[0].role not in (ASSISTANT, MASKED) for side in sides):
        # Each side is a whole conversation, so their common start is the prompt.
        shared = min(common_prefix_length(*sides), *(len(side) - 1 for side in sides))
        missing = tuple(message for message in prompt if message not in sides[0])
        if missing and missing[-1].role == USER:  # the prompt column rewords their start, and does not precede it
            cells.unused["a prompt that chosen and rejected replace"], missing = None, ()
        prompt, sides = (*missing, *sides[0][:shared]), [side[shared:] for side in sides]
    return Row(prompt, tuple(map(_up_to_last_reply, sides, columns)))


def _chat(cells: RowCells, column: str) -> Row:
    if isinstance(messages := cells.messages_or_text(column), str):
        raise ValueError(f'{column} must be a list such as [{{"role": "user", "content": "Hi"}}, ...]')
    return split_at_first_reply(messages, column)._replace(label=cells.label(is_expected=False))


def _prompt_and_reply(cells: RowCells, prompt: str, reply: str) -> Row:
    replies = (_up_to_last_reply(_non_empty(cells.messages(reply, ASSISTANT), reply), reply),)
    return Row(_non_empty(cells.prompt(prompt), prompt), replies, cells.label(is_expected=reply == "completion"))


def _plain_text(cells: RowCells, column: str) -> Row:
    return Row("", (_non_empty(cells.text(column), column),))


def _native(cells: RowCells, column: str) -> Conversation:
    """Greenroom's form, whose columns are the fields of a Conversation."""
    return parse_conversation(_persona(cells) | {"prompt": cells.take("prompt"), column: cells.decoded(column)})


def _prompt_only(cells: RowCells, _: str) -> Conversation:
    """A user's message, or a list of messages. A panel's id depends on the exact text and senders read here."""
    if messages := cells.raw_messages(next(filter(cells.get, PROMPT_COLUMNS), "prompt")):
        return up_to_last_user_turn(cells, messages)
    text = _non_empty(cell(cells, *PROMPT_COLUMNS).replace("\r\n", "\n"), "its prompt")
    detail = cell(cells, "input") if cell(cells, "instruction") == text else ""
    turn = {"sender": USER, "message": f"{text}\n\n{detail}".strip()}
    return parse_conversation(_persona(cells) | {"chat_history": [turn]})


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
    ("conversations",): _chat,  # ShareGPT
    ("conversation",): _chat,
}
# Tried before SHAPES where a model is to write the reply, so that the row need not have one.
SHAPES_WITHOUT_REPLY: Shapes = {("chat_history",): _native} | {(column,): _prompt_only for column in PROMPT_COLUMNS}


def for_prompts() -> Shapes:
    return SHAPES_WITHOUT_REPLY | {key: shape for key, shape in SHAPES.items() if key not in SHAPES_WITHOUT_REPLY}


def parse(cells: RowCells, shapes: Shapes) -> Row | Conversation:
    """Uses the first shape whose columns the row has, preferring one whose cells are not all empty."""
    matching = [layout for layout in shapes if all(column in cells for column in layout)]
    layout = next((each for each in matching if any(cells[column] not in (None, "") for column in each)), matching[0])
    return shapes[layout](cells, *layout)


def parse_conversation(document: dict[str, Any]) -> Conversation:
    """Validates a conversation in Greenroom's form. A fault that several turns share is reported for the first."""
    first: dict[str, Fault] = {}
    for fault in fill(conversation := Conversation(), document) or violations(conversation):
        first.setdefault(re.sub(r"\[\d+\]", "", str(fault)), fault)
    raise_faults([*first.values()])
    return conversation


def split_at_first_reply(messages: Messages, column: str) -> Row:
    first = next((at for at, message in enumerate(messages) if message.role == ASSISTANT), len(messages))
    return Row(messages[:first], (_up_to_last_reply(messages[first:], column),))


def up_to_last_user_turn(cells: RowCells, messages: Messages) -> Conversation:
    """The conversation that a model is to answer. System messages are appended to the row's memory."""
    system = "\n\n".join(content for role, content in messages if ROLES.get(role) == SYSTEM)
    spoken = [message for message in messages if ROLES.get(message.role) != SYSTEM]
    turns = [{"sender": {"human": USER, MASKED: ASSISTANT}.get(role, role), "message": text} for role, text in spoken]
    while turns and turns[-1]["sender"] != USER:
        turns.pop()
    if not turns:
        raise ValueError("it has no turn of the user's")
    memory = f"{cells.get('memory') or ''}\n\n{system}".strip()
    return parse_conversation(_persona(cells) | {"memory": memory, "chat_history": turns})


def _up_to_last_reply(messages: Messages, column: str) -> Messages:
    if not (replies := [at for at, message in enumerate(messages) if message.role == ASSISTANT]):
        raise ValueError(f"{column} has no turn of the assistant's to learn")
    return messages[: replies[-1] + 1]


def _persona(cells: RowCells) -> dict[str, Any]:
    return {key: cells.take(key) or None for key in PERSONA_COLUMNS}


def _non_empty(value: Any, column: str) -> Any:
    if not (value.strip() if isinstance(value, str) else value):
        raise ValueError(f"{column} is empty")
    return value
