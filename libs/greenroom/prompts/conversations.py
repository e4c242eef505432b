"""Reads a user's file of conversations, as prompts for a model to answer or as rows to train on.

`core.io.tabular` reads the file formats, and `conversation_shapes` lists the shapes that a row can have.
"""

import itertools
from collections.abc import Callable, Collection
from pathlib import Path

from greenroom.core.errors import BadInput
from greenroom.core.io.parsing import MAX_DOCUMENT_BYTES
from greenroom.core.io.tabular import Cells, Layout, Warn, cell, read_rows
from greenroom.core.units import MIB
from greenroom.prompts import conversation_shapes as shapes
from greenroom.prompts.conversation_cells import SYSTEM, USER, Message, RowCells
from greenroom.prompts.conversation_shapes import PERSONA_COLUMNS, Row
from greenroom.prompts.dialogue import Dialogue
from greenroom.v1.generation_pb2 import Conversation

MAX_BYTES = 12 * MIB  # of conversations, which must fit in one gRPC message


def read_conversations(path: Path, enough_bytes: int | None = None) -> list[Conversation]:
    """All the conversations of a file, or as many of the first as exceed `enough_bytes`."""
    return _read(path, parse_conversation_row, conversation_layouts(), enough_bytes or MAX_BYTES)


def read_conversation(path: Path) -> Conversation:
    """The only conversation of a file."""
    first, *others = read_rows(path, conversation_layouts(), parse_conversation_row, max_bytes=MAX_DOCUMENT_BYTES)
    if others:
        raise BadInput(f"{path} has {1 + len(others):,} conversations; give a file with one")
    return first


def read_prompts(path: Path) -> list[Conversation]:
    """Like `read_conversations`, but in a table a `prompt` beside a persona is the user's message, not the scene."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_conversations(path)
    return _read(path, _prompt, shapes.for_prompts(), MAX_BYTES)


def read_training_rows(path: Path, name: str, warn: Warn) -> list[Row]:
    """The rows of a file of training data, which messages call `name`."""
    return read_rows(path, shapes.SHAPES, _training_row, name, warn=warn)


def _read(
    path: Path, parse: Callable[..., Conversation], layouts: Collection[Layout], limit: int
) -> list[Conversation]:
    size = 0

    def is_enough(conversation: Conversation) -> bool:
        nonlocal size
        return (size := size + conversation.ByteSize() + 1) > limit

    conversations = read_rows(path, layouts, parse, until=is_enough)
    if size > MAX_BYTES:
        raise BadInput(f"{path} has over {MAX_BYTES // MIB} MiB of conversations; split it")
    return conversations


def conversation_layouts() -> list[Layout]:
    return [*shapes.for_prompts(), *((column,) for column in PERSONA_COLUMNS)]


def parse_conversation_row(row: Cells, place: str) -> Conversation:
    """Greenroom's form is read strictly, so a misspelt key is a fault. It may be a persona with no turns yet."""
    columns = {column for layout in conversation_layouts() if row.keys() >= {*layout} for column in layout}
    if "chat_history" in row or (columns != {"prompt"} and columns <= {"prompt", *PERSONA_COLUMNS}):
        return shapes.parse_conversation(row | {"chat_history": RowCells(row).decoded("chat_history")})
    return _prompt(row, place)


def _prompt(row: Cells, _: str) -> Conversation:
    parsed = shapes.parse(cells := RowCells(row), shapes.for_prompts())
    if isinstance(parsed, Row):
        prompt, reply = parsed.prompt, parsed.replies[0] if len(parsed.replies) == 1 else ()
        messages = (Message(USER, prompt),) if isinstance(prompt, str) else prompt
        parsed = shapes.up_to_last_user_turn(cells, messages if isinstance(reply, str) else messages + reply)
    if system := cell(cells, "system", "system_prompt"):
        parsed.memory = f"{system}\n\n{parsed.memory}".strip()
    return parsed


def _training_row(row: Cells, place: str) -> Row:
    """Parses the row's shape, and adds the optional columns that every shape may have."""
    (cells := RowCells(row)).check_trainable()
    if isinstance(parsed := shapes.parse(cells, shapes.SHAPES), Conversation):
        messages = tuple(Message(turn["role"], turn["content"].strip()) for turn in Dialogue.of(parsed, str).messages())
        turns = shapes.split_at_first_reply(messages, "it")
        parsed = turns._replace(bot_name=parsed.bot_name, user_name=parsed.user_name)
    if not isinstance(prompt := parsed.prompt, str):
        prompt = cells.context() + prompt
        roles = [message.role for message in (*prompt, *parsed.replies[0]) if isinstance(message, Message)]
        if SYSTEM in itertools.dropwhile(SYSTEM.__eq__, roles):
            cells.unused["the place of a later system message, which joins the first,"] = None
    bot, user, chat = (cells.text(key).strip() for key in ("bot_name", "user_name", "conversation_id"))
    names = bot or parsed.bot_name, user or parsed.user_name, chat or parsed.conversation_id
    return Row(prompt, parsed.replies, parsed.label, *names, place, tuple(cells.unused))
