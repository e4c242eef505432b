"""Which models to retire, and why one that `compare` finds worse may still be kept."""

from collections.abc import Iterator

from greenroom.scorer.ratings.reports import comparison
from greenroom.scorer.ratings.sequential_test import ALPHA, Evidence
from greenroom.scorer.votes.arrays import Votes
from greenroom.v1.arena_pb2 import Comparison, Leaderboard, Spared


def underperformers(
    votes: Votes, board: Leaderboard, deployed: set[str], keep: int, min_battles: int
) -> list[Comparison]:
    """Each deployed model outside its group's best `keep` that is `worse` than one of those, with the evidence."""
    found = []
    for rows in _groups(board, deployed):
        # Any rival could have come out on top by luck, so alpha is divided by their number (Bonferroni).
        alpha = ALPHA / max(1, len(rows) - 1)
        eligible = [row for row in rows if row.num_battles >= min_battles]  # so that one lucky vote cannot top the list
        for row in eligible[keep:]:
            tests = (comparison(votes, row.name, best.name, [], alpha) for best in eligible[:keep])
            found += [test for test in tests if test.verdict == "worse"][:1]
    return found


def spared(
    votes: Votes, board: Leaderboard, deployed: set[str], keep: int, min_battles: int, retired: set[str]
) -> Iterator[Spared]:
    """The deployed models that are not `retired`, although a pairwise comparison finds them worse than another."""
    for rows in _groups(board, deployed):
        best = [row.name for row in rows if row.num_battles >= min_battles][:keep]
        for row in (row for row in rows if row.name not in retired):
            rivals = dict.fromkeys([*best, *(other.name for other in rows)])
            if not (rival := next((name for name in rivals if _is_worse(votes, row.name, name)), None)):
                continue
            if row.num_battles < min_battles:
                reason = f"it has {row.num_battles} battles, and min_battles is {min_battles}"
            elif row.name in best:
                reason = f"it is among the best {keep} that have {min_battles} battles or more"
            elif rival not in best:
                reason = f"{rival} is not among the best {keep} that have {min_battles} battles or more"
            else:
                reason = f"one of {len(rows) - 1} rivals could beat it by luck, so retiring it takes more battles"
            yield Spared(submission_id=row.name, evidence=comparison(votes, row.name, rival, []), reason=reason)


def _groups(board: Leaderboard, deployed: set[str]) -> Iterator[list[Leaderboard.Row]]:
    for group in sorted({row.group for row in board.rows}):
        yield [row for row in board.rows if row.group == group and row.name in deployed]


def _is_worse(votes: Votes, first: str, second: str) -> bool:
    return len(met := votes.between(first, second)) > 0 and Evidence.of(met).verdict() == "worse"
