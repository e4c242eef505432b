"""Which models have been shown to underperform."""

from greenroom.scorer.ratings.reports import comparison
from greenroom.scorer.ratings.sequential import RISK
from greenroom.scorer.ratings.votes import Votes
from greenroom.v1.arena_pb2 import Comparison, Leaderboard


def underperformers(
    votes: Votes, board: Leaderboard, deployed: set[str], keep: int, min_battles: int
) -> list[Comparison]:
    """Each deployed model outside its group's best `keep` that is `worse` than one of those, with the evidence."""
    found = []
    for group in sorted({row.group for row in board.rows}):
        rows = [row for row in board.rows if row.group == group and row.name in deployed]
        # Any rival could have come out on top by luck, so the risk is shared among all of them.
        risk = RISK / max(1, len(rows) - 1)
        tried = [row for row in rows if row.num_battles >= min_battles]  # one lucky vote must not take a place
        for row in tried[keep:]:
            tests = (comparison(votes, row.name, best.name, [], risk) for best in tried[:keep])
            found += [test for test in tests if test.verdict == "worse"][:1]
    return found
