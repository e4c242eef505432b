"""Votes as NumPy columns, for fitting ratings."""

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
    score: float  # the left side's: 1, 0, or 0.5 for a tie
    conversation: str  # an id, or empty if no other vote shares the conversation
    left_length: int | None = None
    right_length: int | None = None


@dataclass(frozen=True)
class Votes:
    names: list[str]
    left: Array  # indices into `names`
    right: Array
    score: Array
    cluster: Array  # equal for votes on one conversation
    length_difference: Array  # (left - right) / (left + right) of the replies' lengths; NaN if unknown

    def __len__(self) -> int:
        return len(self.score)

    def where(self, kept: Array) -> "Votes":
        columns = self.left, self.right, self.score, self.cluster, self.length_difference
        return self if kept.all() else Votes(self.names, *(column[kept] for column in columns))

    def merge_twins(self, twins: Mapping[str, str]) -> "Votes":
        """Renames each twin (a resubmission of the same model) to its original, and drops votes between twins."""
        names = sorted({twins.get(name, name) for name in self.names})
        indices = {name: index for index, name in enumerate(names)}
        new_index = np.array([indices[twins.get(name, name)] for name in self.names], int)
        votes = replace(self, names=names, left=new_index[self.left], right=new_index[self.right])
        return votes.where(votes.left != votes.right)

    def among(self, kept: Collection[str]) -> "Votes":
        """The votes in which both models are in `kept`."""
        is_kept = np.array([name in kept for name in self.names], bool)
        subset, new_index = self.where(is_kept[self.left] & is_kept[self.right]), np.cumsum(is_kept) - 1
        names = [*itertools.compress(self.names, is_kept)]
        return replace(subset, names=names, left=new_index[subset.left], right=new_index[subset.right])

    def tally(self) -> tuple[Array, Array, Array]:
        """Each model's battles, wins and ties."""

        def count(on_left: Array, on_right: Array) -> Array:
            size = len(self.names)
            return np.bincount(self.left[on_left], minlength=size) + np.bincount(self.right[on_right], minlength=size)

        wins, ties = count(self.score == 1, self.score == 0), count(self.score == 0.5, self.score == 0.5)
        return wins + ties + count(self.score == 0, self.score == 1), wins, ties

    def between(self, first: str, second: str) -> "Votes":
        """The votes between two models, with the scores of `first`."""
        a, b = (self.names.index(name) if name in self.names else -1 for name in (first, second))
        subset = self.where((self.left == a) & (self.right == b) | (self.left == b) & (self.right == a))
        return replace(subset, score=np.where(subset.left == a, subset.score, 1 - subset.score))


class VotesBuilder:
    """Builds `Votes` from rows that arrive in batches."""

    def __init__(self) -> None:
        self._names: dict[str, int] = {}
        self._conversations: dict[str | int, int] = {}
        self.votes = Votes([], *(np.empty(0, kind) for kind in (int, int, float, int, float)))

    def add(self, rows: Iterable[Row | tuple[Any, ...]]) -> Votes:
        names, conversations, old, new = self._names, self._conversations, self.votes, []
        for number, (left, right, score, conversation, a, b) in enumerate(rows, len(old)):
            length_difference = np.nan if a is None or b is None else (a - b) / max(1, a + b)
            cluster = conversations.setdefault(conversation, number) if conversation else number
            left_index, right_index = names.setdefault(left, len(names)), names.setdefault(right, len(names))
            new.append((left_index, right_index, score, cluster, length_difference))
        if new:
            old_columns = old.left, old.right, old.score, old.cluster, old.length_difference
            columns = zip(old_columns, np.array(new).T, strict=True)
            self.votes = Votes(list(names), *(np.append(was, more.astype(was.dtype)) for was, more in columns))
        return self.votes
