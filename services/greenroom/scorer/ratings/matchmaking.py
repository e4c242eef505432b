"""Which two models should meet next."""

import itertools
import random

from greenroom.v1.arena_pb2 import Leaderboard


def pair_weights(
    names: list[str], board: Leaderboard, meetings: dict[frozenset[str], int]
) -> dict[tuple[str, str], float]:
    """What a vote would teach: most where it could go either way, and where a model or the pair is little known."""
    rows = {row.name: row for row in board.rows}

    def weight(a: str, b: str) -> float:
        known = [rows[name] for name in (a, b) if name in rows]
        is_comparable = len(known) == 2 and known[0].group == known[1].group
        chance = 1 / (1 + 10 ** ((known[0].rating - known[1].rating) / 400)) if is_comparable else 0.5
        counts = [
            *(rows[name].num_battles if name in rows else 0 for name in (a, b)),
            meetings.get(frozenset((a, b)), 0),
        ]
        return float(chance * (1 - chance) * sum(1 / (1 + count) for count in counts))

    return {pair: weight(*pair) for pair in itertools.combinations(names, 2)}


def draw(weights: dict[tuple[str, str], float], chance: random.Random) -> list[str]:
    """A pair, in random order: voters favour the first position."""
    return chance.sample(chance.choices(list(weights), list(weights.values()))[0], 2)
