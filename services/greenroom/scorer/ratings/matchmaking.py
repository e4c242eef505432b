"""Chooses the two models of the next battle."""

import itertools
import random

from greenroom.v1.arena_pb2 import Leaderboard


def pair_weights(
    names: list[str], board: Leaderboard, meetings: dict[frozenset[str], int]
) -> dict[tuple[str, str], float]:
    """How informative a vote on each pair would be: most for close pairs, and for those with few votes."""
    rows = {row.name: row for row in board.rows}

    def weight(a: str, b: str) -> float:
        known = [rows[name] for name in (a, b) if name in rows]
        is_comparable = len(known) == 2 and known[0].group == known[1].group
        probability = 1 / (1 + 10 ** ((known[0].rating - known[1].rating) / 400)) if is_comparable else 0.5
        counts = [rows[name].num_battles if name in rows else 0 for name in (a, b)]
        counts.append(meetings.get(frozenset((a, b)), 0))
        return float(probability * (1 - probability) * sum(1 / (1 + count) for count in counts))

    return {pair: weight(*pair) for pair in itertools.combinations(names, 2)}


def draw(weights: dict[tuple[str, str], float], rng: random.Random) -> list[str]:
    """Samples a pair by weight. Its order is random, because voters favour the first position."""
    return rng.sample(rng.choices(list(weights), list(weights.values()))[0], 2)
