"""Reads a user's file of conversations, as prompts for a model to answer or as rows to train on.

`core.io.tabular` reads the file formats, and `conversation_shapes` lists the shapes that a row can have.
"""

import contextlib
import itertools
import json
from collections.abc import Callable
from pathlib import Path

from greenroom.core.errors import BadInput
from greenroom.core.io.parsing import MAX_DOCUMENT_BYTES
from greenroom.core.io.tabular import Cells, Layout, Warn, cell, read_rows
from greenroom.core.settings import MIB
from greenroom.prompts.conversation_cells import (
    ASSISTANT,
    OBJECT_LIST,
    SYSTEM,
    USER,
    Message,
    Messages,
    RowCells,
    as_flag,
    as_text,
    has_value,
    refuse_untrainable,
)
from greenroom.prompts.conversation_shapes import (
    PERSONA_COLUMNS,
    SHAPES,
    SHAPES_WITHOUT_REPLY,
    Row,
    Shapes,
    parse_conversation,
    split_at_first_reply,
    up_to_last_user_turn,
)
from greenroom.prompts.script import Script
from greenroom.v1.generation_pb2 import Conversation

MAX_BYTES = 12 * MIB  # of conversations, which must fit in one gRPC message


def read_conversations(path: Path, enough_bytes: int | None = None) -> list[Conversation]:
    """All the conversations of a file, or as many of the first as exceed `enough_bytes`."""
    return _read(path, _conversation, _conversation_layouts(), enough_bytes or MAX_BYTES)


def read_conversation(path: Path) -> Conversation:
    """The only conversation of a file."""
    first, *others = read_rows(path, _conversation_layouts(), _conversation, max_bytes=MAX_DOCUMENT_BYTES)
    if others:
        raise BadInput(f"{path} has {1 + len(others):,} conversations; give a file with one")
    return first


def read_prompts(path: Path) -> list[Conversation]:
    """Like `read_conversations`, but in a table a `prompt` beside a persona is the user's message, not the scene."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_conversations(path)
    return _read(path, _prompt, [*_prompt_shapes()], MAX_BYTES)


def read_training_rows(path: Path, name: str, warn: Warn) -> list[Row]:
    """The rows of a file of training data, which messages call `name`."""
    return read_rows(path, SHAPES, _training_row, name, warn=warn)


def _read(
    path: Path, parse: Callable[[Cells, str], Conversation], layouts: list[Layout], enough_bytes: int
) -> list[Conversation]:
    size = 0

    def is_enough(conversation: Conversation) -> bool:
        nonlocal size
        return (size := size + conversation.ByteSize() + 1) > enough_bytes

    conversations = read_rows(path, layouts, parse, until=is_enough)
    if size > MAX_BYTES:
        raise BadInput(f"{path} has over {MAX_BYTES // MIB} MiB of conversations; split it")
    return conversations


def _prompt_shapes() -> Shapes:
    return SHAPES_WITHOUT_REPLY | {key: shape for key, shape in SHAPES.items() if key not in SHAPES_WITHOUT_REPLY}


def _conversation_layouts() -> list[Layout]:
    return [*_prompt_shapes(), *((column,) for column in PERSONA_COLUMNS)]


def _parse_shape(cells: RowCells, shapes: Shapes) -> Row | Conversation:
    """Uses the first shape whose columns the row has, preferring one whose cells are not all empty."""
    matching = [layout for layout in shapes if all(column in cells for column in layout)]
    filled = (layout for layout in matching if any(cells[column] not in (None, "") for column in layout))
    layout = next(filled, matching[0])
    return shapes[layout](cells, *layout)


def _conversation(row: Cells, place: str) -> Conversation:
    """Greenroom's form is read strictly, so a misspelt key is a fault. It may be a persona with no turns yet."""
    columns = {column for layout in _conversation_layouts() if row.keys() >= {*layout} for column in layout}
    if "chat_history" in row or (columns != {"prompt"} and columns <= {"prompt", *PERSONA_COLUMNS}):
        return parse_conversation(row | {"chat_history": RowCells(row).decoded("chat_history", OBJECT_LIST)})
    return _prompt(row, place)


def _prompt(row: Cells, _: str) -> Conversation:
    parsed = _parse_shape(cells := RowCells(row), _prompt_shapes())
    if isinstance(parsed, Row):
        prompt, reply = parsed.prompt, parsed.replies[0] if len(parsed.replies) == 1 else ()
        messages = (Message(USER, prompt),) if isinstance(prompt, str) else prompt
        parsed = up_to_last_user_turn(cells, messages if isinstance(reply, str) else messages + reply)
    if system := cell(cells, "system", "system_prompt"):
        parsed.memory = f"{system}\n\n{parsed.memory}".strip()
    return parsed


def _training_row(row: Cells, place: str) -> Row:
    """Parses the row's shape, and adds the optional columns that every shape may have."""
    refuse_untrainable(cells := RowCells(row), "it")
    if has_value(weight := cells.take("weight")) and as_flag(weight) is not True:
        raise ValueError("rows cannot be weighted; leave a row out, or give a message the weight 0")
    if isinstance(parsed := _parse_shape(cells, SHAPES), Conversation):
        messages = tuple(Message(turn["role"], turn["content"].strip()) for turn in Script.of(parsed, str).messages())
        parsed = split_at_first_reply(messages, "it")._replace(bot_name=parsed.bot_name, user_name=parsed.user_name)
    if not isinstance(prompt := parsed.prompt, str):
        system = cells.text(SYSTEM if has_value(cells.get(SYSTEM)) else "system_prompt").strip()
        prompt = (*([Message(SYSTEM, system)] if system else []), *_history(cells), *prompt)
        roles = [message.role for message in (*prompt, *parsed.replies[0]) if isinstance(message, Message)]
        if SYSTEM in itertools.dropwhile(SYSTEM.__eq__, roles):
            cells.unused["the place of a later system message, which joins the first,"] = None
    names = [cells.text(key).strip() or getattr(parsed, key) for key in ("bot_name", "user_name", "conversation_id")]
    return Row(prompt, parsed.replies, parsed.label, *names)._replace(place=place, unused=tuple(cells.unused))


def _history(cells: RowCells) -> Messages:
    """Earlier turns, from a `history` column of [question, answer] pairs."""
    if not has_value(pairs := cells.take("history")):
        return ()
    with contextlib.suppress(ValueError, RecursionError):
        pairs = json.loads(pairs) if isinstance(pairs, str) else pairs
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError('history must be a list of pairs, such as [["Hi", "Hello"]]')
    roles = itertools.cycle((USER, ASSISTANT))
    return tuple(Message(next(roles), as_text(text, "history").strip()) for pair in pairs for text in pair)
