from greenroom.gateway.arena.leaderboard import mark_frontier
from greenroom.v1.arena_pb2 import Leaderboard


def test_the_frontier_is_the_rows_that_no_other_dominates():
    figures = {
        "best": (1100, 0.8, 1.0),
        "safest": (1000, 0.9, 1.0),
        "its equal": (1000, 0.9, 1.0),
        "fastest": (900, 0.5, 3.0),
        "beaten": (1000, 0.8, 1.0),
        "unmeasured": (2000, 1.0, None),
    }
    rows = [
        {"name": n, "rating": r, "family_friendly_score": s, "throughput_3p7s": t} for n, (r, s, t) in figures.items()
    ]
    mark_frontier((board := Leaderboard(rows=rows)).rows)
    assert [row.frontier if row.HasField("frontier") else None for row in board.rows] == [True] * 4 + [False, None]
