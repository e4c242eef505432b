"""Reads a file of votes, and names each vote so that importing the file again adds nothing twice."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from greenroom.core.errors import BadInput
from greenroom.core.io.tabular import Cells, cell, read_rows
from greenroom.core.names import PEOPLE, BattleName, SubmissionName, fingerprint
from greenroom.scorer.votes.arrays import Row
from greenroom.scorer.votes.outcomes import WINNERS
from greenroom.scorer.votes.voters import judge_of
from greenroom.v1.arena_pb2 import Battle, Side
from greenroom.v1.generation_pb2 import Conversation, Turn

LAYOUTS = [("left", "right", "winner"), ("model_a", "model_b", "winner")]
SCORES = {
    **dict.fromkeys(("left", "model_a", "model a", "a"), 1.0),
    **dict.fromkeys(("right", "model_b", "model b", "b"), 0.0),
    **dict.fromkeys(("tie", "tie (bothbad)", "tie (both bad)", "both_bad", "draw"), 0.5),
}
MAX_NAME, SUBMISSION_PREFIX = 256, SubmissionName("")
KNOWN_COLUMNS = {
    *("left", "right", "model_a", "model_b", "winner", "weight", "count", "battle_id", "voter", "worker", "judge"),
    *("left_text", "right_text", "response_a", "response_b", "left_length", "right_length", "length_a", "length_b"),
    *("prompt", "conversation_id", "question_id", "prompt_id"),
}


class FileVote(NamedTuple):
    place: str
    row: Row
    battle_id: str
    voter: str
    prompt: str
    texts: tuple[str, str] | None
    judge: str | None = ""  # the model that cast it; empty for a person; None if the file does not make that clear
    extras: str = ""  # a hash of its other cells, such as a time, which tell equal votes in different files apart

    @property
    def identity(self) -> tuple[str, ...]:
        """The key by which duplicates of a vote with a battle_id are recognised."""
        return self.battle_id, self.voter, self.row.left, self.row.right, str(self.row.score), self.row.conversation

    def battle(self) -> Battle:
        left, right, score, conversation, *lengths = self.row
        sides = [Side(submission_id=name, length=length) for name, length in zip((left, right), lengths, strict=True)]
        battle = Battle(
            left=sides[0],
            right=sides[1],
            winner=WINNERS[score],
            voter=self.voter,
            conversation_id=conversation if len(conversation) <= 64 else fingerprint(conversation),
        )
        if self.texts:
            battle.left.text, battle.right.text = self.texts
            turns = [Turn(sender="user", message=self.prompt)] if self.prompt else []
            battle.conversation.CopyFrom(Conversation(chat_history=turns))
        return battle


def read_votes(path: Path) -> list[FileVote]:
    return read_rows(path, LAYOUTS, _vote)


def by_source(votes: list[FileVote]) -> dict[str, list[FileVote]]:
    """Groups votes by who cast them: people first, then each judge model. Unclear ones are listed with people's."""
    sources: dict[str, list[FileVote]] = {PEOPLE: []}
    for vote in votes:
        sources.setdefault(vote.judge or PEOPLE, []).append(vote)
    return {source: group for source, group in sources.items() if group}


def to_import(votes: list[FileVote], judge: str) -> list[FileVote]:
    """Applies the `--judge` option. Without it, a vote that may be a person's or a model's refuses the file."""
    if not judge and (unclear := next((vote for vote in votes if vote.judge is None), None)):
        advice = f"add `--judge {PEOPLE}` if it is a person, or else `--judge` and the model's name"
        raise BadInput(f"{unclear.place}: the vote's judge may be a person or a model; {advice}")
    if judge in ("", PEOPLE):
        return votes
    if len(sources := by_source(votes)) > 1:
        raise BadInput(f"the file credits its votes to {', '.join([*sources][:10])}, so they are not all {judge}'s")
    return [vote._replace(judge=judge) for vote in votes]


def as_battles(votes: list[FileVote]) -> Iterator[Battle]:
    """Names each vote by its battle_id, or else by the hash of the whole file and its row number.

    So that the scorer can recognise an imported file to which rows were appended, each battle also carries the name
    that the last vote would have had if the file ended there. That name is given with and without the extra columns,
    which the earlier import may have lacked.
    """
    prefixes, bare_prefixes = _prefix_hashes(votes, with_extras=True), _prefix_hashes(votes, with_extras=False)
    last_without_id = None
    for number, vote in enumerate(votes):
        last_without_id = last_without_id if vote.battle_id else number
        battle = vote.battle()
        battle.judge = vote.judge or ""
        key = fingerprint(*vote.identity, battle.judge) if vote.battle_id else f"{prefixes[-1]}-{number}"
        battle.name = BattleName(key)
        if last_without_id is not None:
            hashes = dict.fromkeys((prefixes[number], bare_prefixes[number]))
            battle.names_as_last.extend(BattleName(f"{prefix}-{last_without_id}") for prefix in hashes)
        yield battle


def _prefix_hashes(votes: list[FileVote], with_extras: bool) -> list[str]:
    """The hash of the first vote, of the first two, and so on."""
    state, prefixes = hashlib.sha256((votes[0].judge or "").encode()), []
    for vote in votes:
        read = repr((vote.row, vote.battle_id, vote.voter, vote.prompt, vote.texts))
        state.update((read + vote.extras * with_extras).encode())
        prefixes.append(state.hexdigest()[:32])
    return prefixes


def _vote(cells: Cells, place: str) -> FileVote:
    left, right, winner = cell(cells, "left", "model_a"), cell(cells, "right", "model_b"), cell(cells, "winner")
    left, right, winner = (name.removeprefix(SUBMISSION_PREFIX) for name in (left, right, winner))
    if not (left and right) or max(len(left), len(right)) > MAX_NAME:
        raise ValueError(f"each model needs a name of 1 to {MAX_NAME} characters")
    # A model may itself be called "a" or "b", and its name then takes precedence.
    is_name = winner in (left, right) and winner.casefold() not in ("left", "right", "tie", "model_a", "model_b")
    if (score := float(winner == left) if is_name else SCORES.get(winner.casefold())) is None:
        raise ValueError(f"the winner is {winner[:40]!r}; use left, right, model_a, model_b or tie")
    if (weight := cell(cells, "weight", "count")).removesuffix(".0") not in ("", "1"):
        raise ValueError(
            f"it has the weight or count {weight[:40]!r}, but every row is one vote; repeat the row instead"
        )
    if len(cells) == 3:  # a fast path for files of millions of bare votes
        return FileVote(place, Row(left, right, score, ""), "", "", "", None)
    a, b = cell(cells, "left_text", "response_a"), cell(cells, "right_text", "response_b")
    lengths = (
        (len(a), len(b))
        if a or b
        else (_length(cells, "left_length", "length_a"), _length(cells, "right_length", "length_b"))
    )
    prompt = cells.get("prompt")
    conversation = cell(cells, "conversation_id", "question_id", "prompt_id") or (
        "" if prompt is None else str(prompt).strip()
    )
    if isinstance(named := cells.get("judge"), list):  # MT-Bench writes [model, prompt name]
        cells["judge"] = next(iter(named), None)
    voter, texts = cell(cells, "voter", "worker", "judge"), (a, b) if a or b else None
    if len((judge := judge_of(cells, (left, right))) or "") > MAX_NAME:
        raise ValueError(f"a judge's name has at most {MAX_NAME} characters")
    row, prompt = Row(left, right, score, conversation, *lengths), prompt if isinstance(prompt, str) else ""
    others = [(key, str(cells[key]).strip()) for key in sorted(cells.keys() - KNOWN_COLUMNS) if cells[key] is not None]
    extras = fingerprint(*filled) if (filled := [(key, text) for key, text in others if text]) else ""
    return FileVote(place, row, cell(cells, "battle_id"), voter, prompt, texts, judge, extras)


def _length(cells: Cells, *columns: str) -> Any:
    if not (text := cell(cells, *columns)):
        return None
    if not (whole := text.removesuffix(".0")).isdecimal() or len(whole) > 9:
        raise ValueError(f"the length {text[:40]!r} is not a whole number")
    return int(whole)
