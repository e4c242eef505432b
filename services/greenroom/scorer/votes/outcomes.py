"""A battle's outcome as the left side's score, and the limits of rating that need no NumPy."""

from collections.abc import Collection

from greenroom.v1.arena_pb2 import Battle

MAX_MODELS = 2000  # that can be rated together, since the fit uses a dense matrix
EXACT_VOTES = 20_000  # with more votes than this, the leaderboard may lag behind the newest
SCORES = {Battle.WINNER_LEFT: 1.0, Battle.WINNER_RIGHT: 0.0, Battle.WINNER_TIE: 0.5}
WINNERS = {score: winner for winner, score in SCORES.items()}


def with_on_left(battle: Battle, first: Collection[str]) -> Battle:
    """The battle with one of the models `first` on the left."""
    if battle.left.submission_id in first:
        return battle
    swapped = Battle(name=battle.name, conversation=battle.conversation, left=battle.right, right=battle.left)
    swapped.winner = WINNERS[1 - SCORES[battle.winner]]
    return swapped
