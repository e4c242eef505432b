"""One fit of the ratings: a leaderboard, and the votes and twins that it was computed from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from greenroom.scorer.ratings import reports
from greenroom.scorer.votes.arrays import Votes
from greenroom.scorer.votes.outcomes import MAX_MODELS
from greenroom.v1.arena_pb2 import Leaderboard


class Fit(NamedTuple):
    board: Leaderboard
    rows: dict[str, Leaderboard.Row]  # including unrated rows, of models beyond `max_models`
    votes: Votes  # after twins were merged
    num_votes: int  # before twins were merged
    original_of: dict[str, str]

    def has_same_twins(self, twins: Mapping[str, str]) -> bool:
        return all(twins.get(name, name) == first for name, first in self.original_of.items())

    def has_no_stale_rows(self, twins: Mapping[str, str]) -> bool:
        """Whether none of the rated models has since become a twin of another."""
        return self.rows.keys().isdisjoint(twins)

    def leaderboard(self, names: Sequence[str]) -> Leaderboard:
        """A copy of the leaderboard, with only the rows of `names` if any are given."""
        if names:
            return Leaderboard(rows=[self.rows[name] for name in names if name in self.rows])
        return Leaderboard.FromString(self.board.SerializeToString())


def fit(
    votes: Votes, twins: Mapping[str, str], anchor: str = "", control_length: bool = False, max_models: int = MAX_MODELS
) -> Fit:
    """If there are over `max_models`, only those with the latest votes are rated, by their battles with each other."""
    rated = merged = votes.merge_twins(twins)
    if len(merged.names) > max_models:
        latest = np.zeros(len(merged.names), int)
        for side in (merged.left, merged.right):
            np.maximum.at(latest, side, np.arange(len(merged)))
        rated = merged.among({merged.names[index] for index in np.argsort(latest, kind="stable")[-max_models:]})
    board = reports.leaderboard(rated, anchor, control_length)
    rows = {row.name: row for row in board.rows}
    if rated is not merged:
        board.warnings.append(f"of {len(merged.names)} models, the {max_models} that were voted on last are rated")
        for name, battles, wins, ties in zip(merged.names, *merged.tally(), strict=True):
            if battles:
                row = rows.setdefault(name, Leaderboard.Row(name=name))
                row.num_battles, row.num_wins, row.num_ties = battles, wins, ties
                row.win_ratio = (wins + ties / 2) / battles
    return Fit(board, rows, rated, len(votes), {name: twins.get(name, name) for name in votes.names})
