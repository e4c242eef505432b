"""Files of votes."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from greenroom.core.errors import BadInput
from greenroom.core.names import PEOPLE, fingerprint, resource_id
from greenroom.core.rows import Cells, cell, read_rows
from greenroom.scorer.outcomes import WINNERS
from greenroom.scorer.ratings.voters import credited
from greenroom.scorer.ratings.votes import Row
from greenroom.v1.arena_pb2 import Battle, Side
from greenroom.v1.generation_pb2 import Conversation, Turn

LAYOUTS = [("left", "right", "winner"), ("model_a", "model_b", "winner")]
SCORES = {
    **dict.fromkeys(("left", "model_a", "model a", "a"), 1.0),
    **dict.fromkeys(("right", "model_b", "model b", "b"), 0.0),
    **dict.fromkeys(("tie", "tie (bothbad)", "tie (both bad)", "both_bad", "draw"), 0.5),
}
MAX_NAME = 256


class FileVote(NamedTuple):
    place: str
    row: Row
    battle_id: str
    voter: str
    prompt: str
    texts: tuple[str, str] | None
    judge: str | None = ""  # the model that the file credits it to; nothing for a person; None if that is unclear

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


def to_import(votes: list[FileVote], judge: str) -> dict[str, list[FileVote]]:
    """As `by_source`, where `judge` may say who cast them. Nothing is stored as people's on a guess."""
    if not judge and (unclear := next((vote for vote in votes if vote.judge is None), None)):
        advice = f"add `--judge {PEOPLE}` if that is a person, or else `--judge` and the model's name"
        raise BadInput(f"{unclear.place}: the vote's judge is {unclear.voter[:40]!r}; {advice}")
    sources = by_source(votes)
    if judge in ("", PEOPLE):
        return sources
    if len(sources) > 1:
        raise BadInput(f"the file credits its votes to {', '.join([*sources][:10])}, so they are not all {judge}'s")
    return {judge: votes}


def as_battles(votes: list[FileVote], source: str) -> Iterator[Battle]:
    """One source's votes. Each is named by its battle_id, or else by a hash of them all and its place among them.

    The hash of each start of the list goes along, by which the scorer recognises a file that has only grown.
    """
    judge = "" if source == PEOPLE else source
    state, starts = hashlib.sha256(judge.encode()), list[str]()
    for vote in votes:
        state.update(repr((vote.row, vote.battle_id, vote.voter, vote.prompt, vote.texts)).encode())
        starts.append(state.hexdigest()[:32])
    last_without_id = None
    for number, vote in enumerate(votes):
        last_without_id = last_without_id if vote.battle_id else number
        battle = vote.battle()
        own = fingerprint(*vote.identity, judge) if vote.battle_id else f"{starts[-1]}-{number}"
        battle.name, battle.judge = f"battles/{own}", judge
        battle.name_as_last = "" if last_without_id is None else f"battles/{starts[number]}-{last_without_id}"
        yield battle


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
    judge = cell(cells, "judge_model") or credited(
        cell(cells, "judge"), voter or cell(cells, "annotator"), (left, right)
    )
    if len(judge or "") > MAX_NAME:
        raise ValueError(f"a judge's name has at most {MAX_NAME} characters")
    row, prompt = Row(left, right, score, conversation, *lengths), prompt if isinstance(prompt, str) else ""
    return FileVote(place, row, cell(cells, "battle_id"), voter, prompt, texts, judge)


def _length(cells: Cells, *columns: str) -> Any:
    if not (text := cell(cells, *columns)):
        return None
    if not (whole := text.removesuffix(".0")).isdecimal() or len(whole) > 9:
        raise ValueError(f"the length {text[:40]!r} is not a whole number")
    return int(whole)
