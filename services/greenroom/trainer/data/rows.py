"""The rows of a training file: their digest, and which of them each training method can use."""

import hashlib
import itertools
import json
from pathlib import Path

from greenroom.core.errors import BadInput, Fault
from greenroom.prompts.conversation_cells import Messages
from greenroom.prompts.conversation_shapes import Row
from greenroom.prompts.conversations import read_training_rows
from greenroom.prompts.reasoning import opened_by
from greenroom.trainer.specs import REWARD, SFT

METADATA_COLUMNS = {"", "id", "judge", "chosen_model", "rejected_model"}  # nobody expects these to be trained on


def read(path: Path, name: str) -> tuple[list[Row], list[str]]:
    """The rows of a file that messages call `name`, and warnings about what in it is not trained on."""
    warnings: list[str] = []
    rows = read_training_rows(path, name, warnings.append)
    places = {key: row.place for row in reversed(rows) for key in row.unused if key not in METADATA_COLUMNS}
    warnings += [f"{key[:60]} is not trained on (the first is in {place})" for key, place in [*places.items()][:20]]
    return rows, warnings


def has_reasoning(row: Row) -> bool:
    return any(opened_by(message.content) for reply in row.replies if not isinstance(reply, str) for message in reply)


def digest(rows: list[Row]) -> str:
    """A hash of the rows' content, whatever the file's format. Job ids depend on it, so it must never change."""
    state = hashlib.sha256()
    for row in rows:
        state.update(json.dumps(row._replace(place="")[:-1]).encode())
    return state.hexdigest()


def for_method(rows: list[Row], method: str) -> tuple[list[Row], list[tuple[int, str]]]:
    """The rows in the shape that a method trains on, and how many were skipped for each reason."""
    if method != REWARD and (promptless := next((row for row in rows if row.replies[1:] and not row.prompt), None)):
        raise BadInput.of(Fault("data", f"{promptless.place} has no prompt, and its replies have no common start"))
    if method == SFT:
        skipped = {"their label is false": [row for row in rows if row.label is False]}
        kept = [row._replace(replies=row.replies[:1]) for row in rows if row.label is not False]
    else:
        if unlabelled := next((row for row in rows if len(row.replies) == 1 and row.label is None), None):
            needs = "the columns chosen and rejected, or prompt, completion and label"
            raise BadInput.of(Fault("data", f"{method} needs {needs}; {unlabelled.place} has one reply and no label"))
        labelled, unpaired = _paired([row for row in rows if len(row.replies) == 1])
        pairs = [row for row in rows if len(row.replies) == 2] + labelled
        same = [row for row in pairs if row.replies[0] == row.replies[1]]
        skipped = {"no row with their prompt has the other label": unpaired, "both replies are the same": same}
        kept = [row for row in pairs if row.replies[0] != row.replies[1]]
    reasons = [(len(group), f"{reason} (the first is {group[0].place})") for reason, group in skipped.items() if group]
    if not kept:
        why = "; ".join(reason for _, reason in reasons)
        raise BadInput.of(Fault("data", f"{method} can use none of its rows: {why}"))
    return kept, reasons


def _paired(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Pairs good and bad replies to the same prompt, using each at least once. Also returns the unpaired rows."""
    groups: dict[Messages | str, tuple[list[Row], list[Row]]] = {}
    for row in rows:
        groups.setdefault(row.prompt, ([], []))[not row.label].append(row)
    pairs, unpaired = [], []
    for good, bad in groups.values():
        both = zip(itertools.cycle(good), itertools.cycle(bad), range(max(len(good), len(bad))), strict=False)
        pairs += [won._replace(replies=won.replies + lost.replies, label=None) for won, lost, _ in both]
        unpaired += [] if good and bad else good + bad
    return pairs, unpaired
