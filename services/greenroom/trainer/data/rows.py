"""The rows of a data file, in one form whatever their columns."""

import ast
import contextlib
import hashlib
import itertools
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from greenroom.core.errors import BadInput, Fault
from greenroom.core.io.tabular import ABOVE, Cells, read_rows
from greenroom.core.sequences import common_start
from greenroom.prompts.reasoning import opened_by
from greenroom.trainer.specs import REWARD, SFT

SYSTEM, USER, ASSISTANT = "system", "user", "assistant"
CONTEXT = "assistant, of weight 0"  # a turn that the model reads, and does not learn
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
# What a message says of whether to learn it, in the words of OpenAI, axolotl and torchtune; and the value for yes.
LEARNED = {"weight": True, "train": True, "training": True, "masked": False}
UNREADABLE = ("tools", "functions", "tool_calls", "function_call", "image", "images", "audio", "train_detail")
BOOKKEEPING = {"", "id", "judge", "chosen_model", "rejected_model"}  # which nobody expects a model to read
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
    unread: tuple[str, ...] = ()  # its columns and its messages' keys that have a value, and play no part


class _Cells(dict[str, Any]):
    """Notes which of a row's columns have been read, and which keys of its messages have not."""

    def __init__(self, cells: Cells) -> None:
        super().__init__(cells)
        self.unread = {column: None for column, value in cells.items() if _has_value(value)}

    def take(self, column: str) -> Any:
        self.unread.pop(column, None)
        return self.get(column)


def read(path: Path, name: str) -> list[Row]:
    return read_rows(path, [*LAYOUTS], _row, name)


def without_title(rows: list[Row]) -> tuple[list[Row], list[str]]:
    """Several rows above the header are those of a sorted sheet. One alone may be a title, and gets a warning."""
    if [row.place.endswith(ABOVE) for row in rows[:2]] == [True, False]:
        return rows[1:], [f"{rows[0].place}, was taken for a title"]
    return rows, []


def unread_notes(rows: list[Row]) -> list[str]:
    firsts = {name: row.place for row in reversed(rows) for name in row.unread if name not in BOOKKEEPING}
    return [f"{name[:60]} is not trained on (the first is in {place})" for name, place in [*firsts.items()][:20]]


def has_reasoning(row: Row) -> bool:
    return any(opened_by(own.content) for reply in row.replies if not isinstance(reply, str) for own in reply)


def digest(rows: list[Row]) -> str:
    state = hashlib.sha256()
    for row in rows:
        state.update(json.dumps(row._replace(place="")[:-1]).encode())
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


def _row(given: Cells, place: str) -> Row:
    cells = _Cells(given)
    _refuse_unreadable(cells, "it")
    if _has_value(weight := cells.take("weight")) and _flag(weight) is not True:
        raise ValueError("rows cannot be weighted; leave a row out, or give a message the weight 0")
    present = [layout for layout in LAYOUTS if all(column in cells for column in layout)]
    layout = next((layout for layout in present if any(cells[column] not in (None, "") for column in layout)), None)
    match layout or present[0]:
        case ("chosen", "rejected"):
            row = _pair(cells)
        case ("messages",):
            row = _conversation(_value(cells, "messages"))._replace(label=_label(cells, is_usual=False))
        case ("text",):
            row = Row("", (_filled(_text(cells.take("text"), "text"), "text"),))
        case (question, answer):
            reply = _reply(_filled(_turns(cells, answer, ASSISTANT), answer), answer)
            row = Row(_filled(_prompt(cells, question), question), (reply,), _label(cells, answer == "completion"))
    prompt = row.prompt
    if not isinstance(prompt, str):
        column = SYSTEM if _has_value(cells.get(SYSTEM)) else "system_prompt"
        system = _text(cells.take(column), column).strip()
        prompt = (*([Message(SYSTEM, system)] if system else []), *_history(cells), *prompt)
        roles = [message.role for part in (prompt, row.replies[0]) for message in part if isinstance(message, Message)]
        if SYSTEM in itertools.dropwhile(SYSTEM.__eq__, roles):
            cells.unread["the place of a later system message, which joins the first,"] = None
    bot, user, chat = (_text(cells.take(name), name).strip() for name in ("bot_name", "user_name", "conversation_id"))
    return Row(prompt, row.replies, row.label, bot, user, chat, place, tuple(cells.unread))


def _history(cells: _Cells) -> Messages:
    """Earlier turns, as pairs of a question and its answer."""
    if not _has_value(pairs := cells.take("history")):
        return ()
    with contextlib.suppress(ValueError, RecursionError):
        pairs = json.loads(pairs) if isinstance(pairs, str) else pairs
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError('history must be a list of pairs, such as [["Hi", "Hello"]]')
    roles = itertools.cycle((USER, ASSISTANT))
    return tuple(Message(next(roles), _text(text, "history").strip()) for pair in pairs for text in pair)


def _conversation(messages: Messages | str) -> Row:
    if isinstance(messages, str):
        raise ValueError('messages must be a list such as [{"role": "user", "content": "Hi"}, ...]')
    first = next((at for at, message in enumerate(messages) if message.role == ASSISTANT), len(messages))
    return Row(messages[:first], (_reply(messages[first:], "messages"),))


def _pair(cells: _Cells) -> Row:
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
    if not prompt or all(side[0].role not in (ASSISTANT, CONTEXT) for side in sides):  # each is the whole conversation
        same = min(common_start(*sides), *(len(side) - 1 for side in sides))
        missing = tuple(message for message in prompt if message not in sides[0])
        if missing and missing[-1].role == USER:  # it is another wording of their start, and nothing before it
            cells.unread["a prompt that chosen and rejected replace"], missing = None, ()
        prompt, sides = (*missing, *sides[0][:same]), [side[same:] for side in sides]
    return Row(prompt, (_reply(sides[0], "chosen"), _reply(sides[1], "rejected")))


def _reply(messages: Messages, column: str) -> Messages:
    """Up to the assistant's last turn."""
    if not (turns := [at for at, message in enumerate(messages) if message.role == ASSISTANT]):
        raise ValueError(f"{column} has no turn of the assistant's to learn")
    return messages[: turns[-1] + 1]


def _prompt(cells: _Cells, column: str) -> Messages:
    prompt = _turns(cells, column, USER)
    if column == "instruction" and (detail := _text(cells.take("input"), "input").strip()):
        return (Message(USER, "\n\n".join([*(message.content for message in prompt), detail])),)
    return prompt


def _label(cells: _Cells, is_usual: bool) -> bool | None:
    """Where a label is not usual, it may be a topic or a class, and only true and false count."""
    text = "" if cells.get("label") is None else str(cells["label"]).strip().casefold()
    if text and text not in LABELS and is_usual:
        raise ValueError(f"label must be true or false, not {text[:40]!r}")
    if not is_usual and text not in ("true", "false"):
        return None
    cells.take("label")
    return LABELS.get(text)


def _turns(cells: _Cells, column: str, role: str) -> Messages:
    value = _value(cells, column)
    return value if not isinstance(value, str) else (Message(role, value.strip()),) if value.strip() else ()


def _value(cells: _Cells, column: str) -> Messages | str:
    value = cells.take(column)
    if isinstance(value, str) and (listed := MESSAGE_LIST.match(value)):  # in a cell, as JSON or as pandas writes it
        try:
            value = json.loads(value) if listed[1] == '"' else ast.literal_eval(value.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise ValueError(f"{column} starts like a list of messages, but cannot be read as one") from None
    return tuple(_message(item, column, cells) for item in value) if isinstance(value, list) else _text(value, column)


def _message(item: Any, column: str, cells: _Cells) -> Message:
    keys = {str(key).strip().casefold(): value for key, value in item.items()} if isinstance(item, dict) else {}
    _refuse_unreadable(keys, f"a message of {column}")
    role, content = keys.get("role", keys.get("from")), keys.get("content", keys.get("value"))
    if role is None or content is None:
        raise ValueError(f"each message of {column} needs a role and a content")
    if (known := ROLES.get(str(role).strip().casefold())) is None:
        raise ValueError(f"{column} has the role {str(role)[:40]!r}; use system, user or assistant")
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        if any(_has_value(part.get(key)) for part in content for key in LEARNED):
            raise ValueError(f"a part of a message of {column} has a weight; only a whole turn is learned or not")
        content = "".join(_text(part.get("text"), column) for part in content)
    for key, learned in LEARNED.items():
        if known == ASSISTANT and _has_value(keys.get(key)):
            if (flag := _flag(keys[key])) is None:
                raise ValueError(
                    f"a {key} of {column} is {str(keys[key])[:40]!r}; a turn is learned or not, so use 1 or 0"
                )
            known = ASSISTANT if flag == learned else CONTEXT
    read = ("role", "from", "content", "value", *LEARNED)
    cells.unread |= {f"the {key} of a message": None for key in keys if key not in read and _has_value(keys[key])}
    return Message(known, _text(content, f"a content of {column}").strip())


def _refuse_unreadable(values: dict[str, Any], what: str) -> None:
    if key := next((key for key in UNREADABLE if _has_value(values.get(key))), None):
        raise ValueError(
            f"{what} has {key}, which cannot be trained on, and the rest would mean something else without"
        )


def _flag(value: Any) -> bool | None:
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        return {0.0: False, 1.0: True}.get(float(value))
    return LABELS.get(str(value).strip().casefold())


def _has_value(value: Any) -> bool:
    return value not in (None, [], {}) and not (isinstance(value, str) and value.strip() in ("", "[]"))


def _text(value: Any, column: str) -> str:
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{column} must be text")
    text = "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)
    if not text.isascii() and text != text.encode(errors="replace").decode():  # as Python's own spelling can
        raise ValueError(f"{column} holds half of a character (a lone surrogate)")
    return text.replace("\r\n", "\n")


def _filled(value: Any, column: str) -> Any:
    if not (value.strip() if isinstance(value, str) else value):
        raise ValueError(f"{column} is empty")
    return value
