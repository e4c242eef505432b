"""The rows of a data file, in one form whatever their columns."""

import ast
import hashlib
import itertools
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from greenroom.core.errors import BadInput, Fault
from greenroom.core.rows import ABOVE, Cells, read_rows
from greenroom.core.sequences import common_start
from greenroom.trainer.specs import REWARD, SFT

SYSTEM, USER, ASSISTANT = "system", "user", "assistant"
ROLES = {
    **dict.fromkeys((SYSTEM, "developer"), SYSTEM),
    **dict.fromkeys((USER, "human"), USER),
    **dict.fromkeys((ASSISTANT, "gpt", "model", "bot"), ASSISTANT),
}
LABELS = {
    **dict.fromkeys(("true", "1", "1.0", "yes", "good"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "bad"), False),
}
# A row that fits several takes the first.
LAYOUTS = [
    ("chosen", "rejected"),
    ("messages",),
    ("prompt", "completion"),
    ("prompt", "response"),
    ("question", "answer"),
    ("instruction", "output"),
    ("input", "output"),
    ("text",),
]
MESSAGE_LIST = re.compile(r"""\s*\[\s*\{\s*(["'])(role|content|from|value)\1""")


class Message(NamedTuple):
    role: str
    content: str


Messages = tuple[Message, ...]


class Row(NamedTuple):
    """A prompt with one reply, or with a chosen and a rejected one. Plain strings are formatted already."""

    prompt: Messages | str
    replies: tuple[Messages | str, ...]
    label: bool | None = None
    bot_name: str = ""
    user_name: str = ""
    conversation_id: str = ""
    place: str = ""


def read(path: Path, name: str) -> list[Row]:
    return read_rows(path, [*LAYOUTS], _row, name)


def without_title(rows: list[Row]) -> tuple[list[Row], list[str]]:
    """Several rows above the header are those of a sorted sheet. One alone may be a title, and gets a warning."""
    if [row.place.endswith(ABOVE) for row in rows[:2]] == [True, False]:
        return rows[1:], [f"{rows[0].place}, was taken for a title"]
    return rows, []


def digest(rows: list[Row]) -> str:
    state = hashlib.sha256()
    for row in rows:
        state.update(json.dumps(row._replace(place="")).encode())
    return state.hexdigest()


def for_method(rows: list[Row], method: str) -> tuple[list[Row], list[tuple[int, str]]]:
    """The rows in the shape that a method trains on, and how many were skipped for each reason."""
    if method != REWARD and (bare := next((row for row in rows if row.replies[1:] and not row.prompt), None)):
        raise BadInput.of(Fault("data", f"{bare.place} has no prompt, and its replies have no common start"))
    if method == SFT:
        skipped = {"their label is false": [row for row in rows if row.label is False]}
        kept = [row._replace(replies=row.replies[:1]) for row in rows if row.label is not False]
    else:
        if lone := next((row for row in rows if len(row.replies) == 1 and row.label is None), None):
            needs = "the columns chosen and rejected, or prompt, completion and label"
            raise BadInput.of(Fault("data", f"{method} needs {needs}; {lone.place} has one reply and no label"))
        labelled, unpaired = _paired([row for row in rows if len(row.replies) == 1])
        pairs = [row for row in rows if len(row.replies) == 2] + labelled
        same = [row for row in pairs if row.replies[0] == row.replies[1]]
        skipped = {"no row with their prompt has the other label": unpaired, "both replies are the same": same}
        kept = [row for row in pairs if row.replies[0] != row.replies[1]]
    reasons = [(len(some), f"{why} (the first is {some[0].place})") for why, some in skipped.items() if some]
    if not kept:
        raise BadInput.of(Fault("data", f"{method} can use none of its rows: {'; '.join(why for _, why in reasons)}"))
    return kept, reasons


def _paired(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Each good reply against a bad one to the same prompt, so that all are used; and the rows that have no other."""
    groups: dict[Messages | str, tuple[list[Row], list[Row]]] = {}
    for row in rows:
        groups.setdefault(row.prompt, ([], []))[not row.label].append(row)
    pairs, unpaired = [], []
    for good, bad in groups.values():
        both = zip(itertools.cycle(good), itertools.cycle(bad), range(max(len(good), len(bad))), strict=False)
        pairs += [won._replace(replies=won.replies + lost.replies, label=None) for won, lost, _ in both]
        unpaired += [] if good and bad else good + bad
    return pairs, unpaired


def _row(cells: Cells, place: str) -> Row:
    present = [layout for layout in LAYOUTS if all(column in cells for column in layout)]
    layout = next((layout for layout in present if any(cells[column] not in (None, "") for column in layout)), None)
    match layout or present[0]:
        case ("chosen", "rejected"):
            row = _pair(cells)
        case ("messages",):
            row = _conversation(_value(cells, "messages"))
        case ("text",):
            row = Row("", (_filled(_text(cells["text"], "text"), "text"),))
        case (question, answer):
            reply = _reply(_filled(_turns(cells, answer, ASSISTANT), answer), answer)
            row = Row(_filled(_prompt(cells, question), question), (reply,), _label(cells, answer == "completion"))
    system = _text(cells.get(SYSTEM), SYSTEM).strip()
    names = (_text(cells.get(column), column).strip() for column in ("bot_name", "user_name", "conversation_id"))
    prompt_now = (Message(SYSTEM, system), *row.prompt) if system and not isinstance(row.prompt, str) else row.prompt
    return Row(prompt_now, row.replies, row.label, *names)._replace(place=place)


def _conversation(messages: Messages | str) -> Row:
    if isinstance(messages, str):
        raise ValueError('messages must be a list such as [{"role": "user", "content": "Hi"}, ...]')
    first = next((at for at, message in enumerate(messages) if message.role == ASSISTANT), len(messages))
    return Row(messages[:first], (_reply(messages[first:], "messages"),))


def _pair(cells: Cells) -> Row:
    if absent := [column for column in ("chosen", "rejected") if cells[column] is None]:
        raise ValueError(f"{absent[0]} is missing")
    chosen, rejected = _value(cells, "chosen"), _value(cells, "rejected")
    _filled(chosen or rejected, "chosen")
    prompt = next(filter(None, (_prompt(cells, key) for key in ("prompt", "question", "instruction", "input"))), ())
    if isinstance(chosen, str) and isinstance(rejected, str) and not prompt:
        start = os.path.commonprefix([chosen, rejected])  # noqa: RUF071
        cut = max(0, *map(start.rfind, " \n"))  # so that no word is split
        return Row(start[:cut], (chosen[cut:], rejected[cut:]))
    sides = [_turns(cells, column, ASSISTANT) or (Message(ASSISTANT, ""),) for column in ("chosen", "rejected")]
    if not prompt or all(side[0].role != ASSISTANT for side in sides):  # each is the whole conversation
        same = min(common_start(*sides), *(len(side) - 1 for side in sides))
        prompt, sides = sides[0][:same], [side[same:] for side in sides]
    return Row(prompt, (_reply(sides[0], "chosen"), _reply(sides[1], "rejected")))


def _reply(messages: Messages, column: str) -> Messages:
    """Up to the assistant's last turn."""
    if not (turns := [at for at, message in enumerate(messages) if message.role == ASSISTANT]):
        raise ValueError(f"{column} has no turn of the assistant's")
    return messages[: turns[-1] + 1]


def _prompt(cells: Cells, column: str) -> Messages:
    prompt = _turns(cells, column, USER)
    if column == "instruction" and (detail := _text(cells.get("input"), "input").strip()):
        return (Message(USER, "\n\n".join([*(message.content for message in prompt), detail])),)
    return prompt


def _label(cells: Cells, is_usual: bool) -> bool | None:
    """Where a label is not usual, it may be a topic or a class, and only true and false count."""
    text = "" if cells.get("label") is None else str(cells["label"]).strip().casefold()
    if text and text not in LABELS and is_usual:
        raise ValueError(f"label must be true or false, not {text[:40]!r}")
    return LABELS.get(text) if is_usual or text in ("true", "false") else None


def _turns(cells: Cells, column: str, role: str) -> Messages:
    value = _value(cells, column)
    return value if not isinstance(value, str) else (Message(role, value.strip()),) if value.strip() else ()


def _value(cells: Cells, column: str) -> Messages | str:
    value = cells.get(column)
    if isinstance(value, str) and (listed := MESSAGE_LIST.match(value)):  # in a cell, as JSON or as pandas writes it
        try:
            value = json.loads(value) if listed[1] == '"' else ast.literal_eval(value.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise ValueError(f"{column} starts like a list of messages, but cannot be read as one") from None
    return tuple(_message(item, column) for item in value) if isinstance(value, list) else _text(value, column)


def _message(item: Any, column: str) -> Message:
    keys = {str(key).strip().casefold(): value for key, value in item.items()} if isinstance(item, dict) else {}
    role, content = keys.get("role", keys.get("from")), keys.get("content", keys.get("value"))
    if role is None or content is None:
        raise ValueError(f"each message of {column} needs a role and a content")
    if (known := ROLES.get(str(role).strip().casefold())) is None:
        raise ValueError(f"{column} has the role {str(role)[:40]!r}; use system, user or assistant")
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        content = "".join(_text(part.get("text"), column) for part in content)
    return Message(known, _text(content, f"a content of {column}").strip())


def _text(value: Any, column: str) -> str:
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{column} must be text")
    text = "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)
    if not text.isascii() and text != text.encode(errors="replace").decode():
        raise ValueError(f"{column} holds half of a character (a lone surrogate)")
    return text.replace("\r\n", "\n")


def _filled(value: Any, column: str) -> Any:
    if not (value.strip() if isinstance(value, str) else value):
        raise ValueError(f"{column} is empty")
    return value
