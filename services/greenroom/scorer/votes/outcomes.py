"""A battle's outcome as a number, and as one side sees it."""

from collections.abc import Collection

from greenroom.v1.arena_pb2 import Battle

MAX_MODELS = 2000  # that are rated together, in a dense matrix
EXACT_VOTES = 20_000  # up to which a leaderboard has every vote in it
SCORES = {Battle.WINNER_LEFT: 1.0, Battle.WINNER_RIGHT: 0.0, Battle.WINNER_TIE: 0.5}
WINNERS = {score: winner for winner, score in SCORES.items()}


def facing(battle: Battle, first: Collection[str]) -> Battle:
    """With one of `first` on the left."""
    if battle.left.submission_id in first:
        return battle
    turned = Battle(name=battle.name, conversation=battle.conversation, left=battle.right, right=battle.left)
    turned.winner = WINNERS[1 - SCORES[battle.winner]]
    return turned
