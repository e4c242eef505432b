"""Votes as arrays."""

import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Row(NamedTuple):
    left: str
    right: str
    score: float  # the left side's: 1, 0, or a half for a tie
    conversation: str  # empty if it shares one with no other vote
    left_length: int | None = None
    right_length: int | None = None


@dataclass(frozen=True)
class Votes:
    names: list[str]
    left: Array  # places in `names`
    right: Array
    score: Array
    cluster: Array  # equal for votes on one conversation
    length_difference: Array  # the left reply's lead in length, over both lengths together; NaN if unknown

    def __len__(self) -> int:
        return len(self.score)

    def where(self, kept: Array) -> "Votes":
        columns = self.left, self.right, self.score, self.cluster, self.length_difference
        return self if kept.all() else Votes(self.names, *(column[kept] for column in columns))

    def pooled(self, twins: Mapping[str, str]) -> "Votes":
        """With each twin under the name that it maps to. Votes between twins say nothing, and go."""
        names = sorted({twins.get(name, name) for name in self.names})
        places = {name: place for place, name in enumerate(names)}
        moved = np.array([places[twins.get(name, name)] for name in self.names], int)
        votes = replace(self, names=names, left=moved[self.left], right=moved[self.right])
        return votes.where(votes.left != votes.right)

    def among(self, kept: Collection[str]) -> "Votes":
        """The battles of these with one another."""
        is_kept = np.array([name in kept for name in self.names], bool)
        met, moved = self.where(is_kept[self.left] & is_kept[self.right]), np.cumsum(is_kept) - 1
        return replace(
            met, names=[*itertools.compress(self.names, is_kept)], left=moved[met.left], right=moved[met.right]
        )

    def tally(self) -> tuple[Array, Array, Array]:
        """Each model's battles, wins and ties."""

        def count(on_left: Array, on_right: Array) -> Array:
            size = len(self.names)
            return np.bincount(self.left[on_left], minlength=size) + np.bincount(self.right[on_right], minlength=size)

        wins, ties = count(self.score == 1, self.score == 0), count(self.score == 0.5, self.score == 0.5)
        return wins + ties + count(self.score == 0, self.score == 1), wins, ties

    def between(self, first: str, second: str) -> "Votes":
        """Their battles with each other, with `first` on the left."""
        a, b = (self.names.index(name) if name in self.names else -1 for name in (first, second))
        met = self.where((self.left == a) & (self.right == b) | (self.left == b) & (self.right == a))
        return replace(met, score=np.where(met.left == a, met.score, 1 - met.score))


class Collector:
    """Takes rows in any number of batches."""

    def __init__(self) -> None:
        self._names: dict[str, int] = {}
        self._conversations: dict[str | int, int] = {}
        self.votes = Votes([], *(np.empty(0, kind) for kind in (int, int, float, int, float)))

    def add(self, rows: Iterable[Row | tuple[Any, ...]]) -> Votes:
        names, conversations, old, new = self._names, self._conversations, self.votes, []
        for number, (left, right, score, conversation, a, b) in enumerate(rows, len(old)):
            length_difference = np.nan if a is None or b is None else (a - b) / max(1, a + b)
            cluster = conversations.setdefault(conversation, number) if conversation else number
            new.append(
                (
                    names.setdefault(left, len(names)),
                    names.setdefault(right, len(names)),
                    score,
                    cluster,
                    length_difference,
                )
            )
        if new:
            columns = zip(
                (old.left, old.right, old.score, old.cluster, old.length_difference), np.array(new).T, strict=True
            )
            self.votes = Votes(list(names), *(np.append(was, more.astype(was.dtype)) for was, more in columns))
        return self.votes
