"""The arena's leaderboard at one moment, however many models have passed through it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from greenroom.scorer.ratings import reports
from greenroom.scorer.votes.arrays import Votes
from greenroom.scorer.votes.outcomes import MAX_MODELS
from greenroom.v1.arena_pb2 import Leaderboard


class Fit(NamedTuple):
    board: Leaderboard
    rows: dict[str, Leaderboard.Row]  # with those of models that are too old to be rated
    votes: Votes  # those that the board rests on
    counted: int  # before they were pooled
    contender_of: dict[str, str]

    def is_pooled_as(self, twins: Mapping[str, str]) -> bool:
        return all(twins.get(name, name) == first for name, first in self.contender_of.items())

    def is_like(self, twins: Mapping[str, str]) -> bool:
        """Whether each of its rows is still a contender."""
        return self.rows.keys().isdisjoint(twins)

    def of(self, names: Sequence[str]) -> Leaderboard:
        """A copy: with the rows of these, or whole."""
        if names:
            return Leaderboard(rows=[self.rows[name] for name in names if name in self.rows])
        return Leaderboard.FromString(self.board.SerializeToString())


def fit(
    unpooled: Votes, twins: Mapping[str, str], anchor: str = "", control_length: bool = False, most: int = MAX_MODELS
) -> Fit:
    """Of more than `most` models, those that were voted on last are rated, by their battles with one another."""
    rated = everyone = unpooled.pooled(twins)
    if len(everyone.names) > most:
        latest = np.zeros(len(everyone.names), int)
        for side in (everyone.left, everyone.right):
            np.maximum.at(latest, side, np.arange(len(everyone)))
        rated = everyone.among({everyone.names[place] for place in np.argsort(latest, kind="stable")[-most:]})
    board = reports.leaderboard(rated, anchor, control_length)
    rows = {row.name: row for row in board.rows}
    if rated is not everyone:
        board.warnings.append(f"of {len(everyone.names)} models, the {most} that were voted on last are rated")
        for name, battles, wins, ties in zip(everyone.names, *everyone.tally(), strict=True):
            if battles:
                row = rows.setdefault(name, Leaderboard.Row(name=name))
                row.num_battles, row.num_wins, row.num_ties = battles, wins, ties
                row.win_ratio = (wins + ties / 2) / battles
    return Fit(board, rows, rated, len(unpooled), {name: twins.get(name, name) for name in unpooled.names})
