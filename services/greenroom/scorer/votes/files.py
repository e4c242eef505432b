"""Files of votes."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from greenroom.core.errors import BadInput
from greenroom.core.io.tabular import Cells, cell, read_rows
from greenroom.core.names import PEOPLE, fingerprint, resource_id
from greenroom.scorer.votes.arrays import Row
from greenroom.scorer.votes.outcomes import WINNERS
from greenroom.scorer.votes.voters import credited
from greenroom.v1.arena_pb2 import Battle, Side
from greenroom.v1.generation_pb2 import Conversation, Turn

LAYOUTS = [("left", "right", "winner"), ("model_a", "model_b", "winner")]
SCORES = {
    **dict.fromkeys(("left", "model_a", "model a", "a"), 1.0),
    **dict.fromkeys(("right", "model_b", "model b", "b"), 0.0),
    **dict.fromkeys(("tie", "tie (bothbad)", "tie (both bad)", "both_bad", "draw"), 0.5),
}
MAX_NAME = 256
READ_COLUMNS = {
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
    judge: str | None = ""  # the model that the file credits it to; nothing for a person; None if that is unclear
    rest: str = ""  # a hash of its other cells, such as a time, which tell it from an equal vote in another file

    @property
    def identity(self) -> tuple[str, ...]:
        """Equal for copies of one vote that has a battle_id."""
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
    return read_rows(path, [*LAYOUTS], _vote)


def by_source(votes: list[FileVote]) -> dict[str, list[FileVote]]:
    """The votes of people, and then those of each model that the file credits. Unclear ones are with people's."""
    sources: dict[str, list[FileVote]] = {PEOPLE: []}
    for vote in votes:
        sources.setdefault(vote.judge or PEOPLE, []).append(vote)
    return {source: own for source, own in sources.items() if own}


def to_import(votes: list[FileVote], judge: str) -> list[FileVote]:
    """The votes with their judges settled, where `judge` may say who cast them. None is people's on a guess."""
    if not judge and (unclear := next((vote for vote in votes if vote.judge is None), None)):
        advice = f"add `--judge {PEOPLE}` if it is a person, or else `--judge` and the model's name"
        raise BadInput(f"{unclear.place}: the vote's judge may be a person or a model; {advice}")
    if judge in ("", PEOPLE):
        return votes
    if len(sources := by_source(votes)) > 1:
        raise BadInput(f"the file credits its votes to {', '.join([*sources][:10])}, so they are not all {judge}'s")
    return [vote._replace(judge=judge) for vote in votes]


def as_battles(votes: list[FileVote]) -> Iterator[Battle]:
    """Each vote is named by its battle_id, or else by a hash of the whole file and its place in it.

    The hash of each start of the file goes along, by which the scorer recognises one that has only grown. It goes
    with and without the `rest`, since the earlier import may have lacked those columns.
    """
    starts, bare_starts = _starts(votes, with_rest=True), _starts(votes, with_rest=False)
    last_without_id = None
    for number, vote in enumerate(votes):
        last_without_id = last_without_id if vote.battle_id else number
        battle = vote.battle()
        battle.judge = vote.judge or ""
        own = fingerprint(*vote.identity, battle.judge) if vote.battle_id else f"{starts[-1]}-{number}"
        battle.name = f"battles/{own}"
        if last_without_id is not None:
            hashes = dict.fromkeys((starts[number], bare_starts[number]))
            battle.names_as_last.extend(f"battles/{start}-{last_without_id}" for start in hashes)
        yield battle


def _starts(votes: list[FileVote], with_rest: bool) -> list[str]:
    """The hash of the first vote, of the first two, and so on."""
    state, starts = hashlib.sha256((votes[0].judge or "").encode()), []
    for vote in votes:
        read = repr((vote.row, vote.battle_id, vote.voter, vote.prompt, vote.texts))
        state.update((read + vote.rest * with_rest).encode())
        starts.append(state.hexdigest()[:32])
    return starts


def _vote(cells: Cells, place: str) -> FileVote:
    left, right, winner = cell(cells, "left", "model_a"), cell(cells, "right", "model_b"), cell(cells, "winner")
    left, right, winner = (resource_id(name, "submissions") for name in (left, right, winner))
    if not (left and right) or max(len(left), len(right)) > MAX_NAME:
        raise ValueError(f"each model needs a name of 1 to {MAX_NAME} characters")
    # A model may itself be called "a" or "b", and its name then comes first.
    is_name = winner in (left, right) and winner.casefold() not in ("left", "right", "tie", "model_a", "model_b")
    if (score := float(winner == left) if is_name else SCORES.get(winner.casefold())) is None:
        raise ValueError(f"the winner is {winner[:40]!r}; use left, right, model_a, model_b or tie")
    if (weight := cell(cells, "weight", "count")).removesuffix(".0") not in ("", "1"):
        raise ValueError(
            f"it has the weight or count {weight[:40]!r}, but every row is one vote; repeat the row instead"
        )
    if len(cells) == 3:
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
    if isinstance(named := cells.get("judge"), list):  # MT-Bench's: the model, and then its prompt
        cells["judge"] = next(iter(named), None)
    voter, texts = cell(cells, "voter", "worker", "judge"), (a, b) if a or b else None
    if len((judge := credited(cells, (left, right))) or "") > MAX_NAME:
        raise ValueError(f"a judge's name has at most {MAX_NAME} characters")
    row, prompt = Row(left, right, score, conversation, *lengths), prompt if isinstance(prompt, str) else ""
    others = [(key, str(cells[key]).strip()) for key in sorted(cells.keys() - READ_COLUMNS) if cells[key] is not None]
    rest = fingerprint(*filled) if (filled := [own for own in others if own[1]]) else ""
    return FileVote(place, row, cell(cells, "battle_id"), voter, prompt, texts, judge, rest)


def _length(cells: Cells, *columns: str) -> Any:
    if not (text := cell(cells, *columns)):
        return None
    if not (whole := text.removesuffix(".0")).isdecimal() or len(whole) > 9:
        raise ValueError(f"the length {text[:40]!r} is not a whole number")
    return int(whole)
