"""Builds the Leaderboard and Comparison messages from votes."""

import math
import statistics
from collections.abc import Iterable

import numpy as np

from greenroom.core.errors import BadInput, Fault, NotFound, unknown_key
from greenroom.scorer.ratings.bradley_terry import rate
from greenroom.scorer.ratings.sequential_test import ALPHA, Evidence
from greenroom.scorer.repetition import repetition
from greenroom.scorer.votes.arrays import Votes
from greenroom.scorer.votes.outcomes import MAX_MODELS
from greenroom.v1.arena_pb2 import Battle, Comparison, Leaderboard, Side

EXAMPLES, EXAMPLE_TURNS = 3, 2


def leaderboard(votes: Votes, anchor: str = "", control_length: bool = False) -> Leaderboard:
    if len(votes.names) > MAX_MODELS:
        raise BadInput(f"the votes name {len(votes.names)} models, and at most {MAX_MODELS} can be rated together")
    if control_length and (unknown := int(np.isnan(votes.length_difference).sum())):
        raise BadInput.of(Fault("length control", f"{unknown} of {len(votes)} votes lack their replies or lengths"))
    if anchor:
        require_known(anchor, votes.names)
    if not len(votes):
        return Leaderboard()
    ratings = rate(votes, votes.names.index(anchor) if anchor else None, control_length)
    battles, wins, ties = votes.tally()
    board = Leaderboard(num_votes=len(votes), length_effect=ratings.length_effect if control_length else None)
    rated = np.flatnonzero(battles)
    for i in sorted(rated, key=lambda i: (ratings.group[i], -ratings.rating[i].round(6), votes.names[i])):
        row = board.rows.add(name=votes.names[i], rating=ratings.rating[i], group=ratings.group[i] + 1)
        row.num_battles, row.num_wins, row.num_ties = battles[i], wins[i], ties[i]
        row.win_ratio, row.provisional = (wins[i] + ties[i] / 2) / battles[i], bool(ratings.provisional[i])
        if not np.isnan(ratings.margin[i]):
            row.lower, row.upper = row.rating - ratings.margin[i], row.rating + ratings.margin[i]
    if (groups := len({row.group for row in board.rows})) > 1:
        board.warnings.append(f"{groups} groups of models never met, so ratings in different groups cannot be compared")
    if any(row.provisional for row in board.rows):
        board.warnings.append(
            "a provisional rating rests on a prior: that model has only won, or only lost, to the rest"
        )
    return board


def comparison(votes: Votes, first: str, second: str, battles: Iterable[Battle], alpha: float = ALPHA) -> Comparison:
    """Compares two models. `battles` supply the examples: they have their replies, with `first` on the left."""
    if first == second:
        raise BadInput(f"both are {first}, or have its weights and settings")
    head_to_head = votes.between(first, second)
    result = Comparison(first=first, second=second, verdict="undecided", num_battles=len(head_to_head))
    if not len(head_to_head):
        return result
    evidence = Evidence.of(head_to_head)
    result.verdict, result.win_ratio = evidence.verdict(alpha), evidence.win_ratio
    (result.lower, result.upper), result.num_conversations = evidence.interval(alpha), int(evidence.counts.sum())
    if (growth := evidence.growth_needed(alpha)) is not None:
        result.battles_needed = math.ceil((growth - 1) * len(head_to_head))
    _add_examples_and_traits(result, list(battles))
    return result


def require_known(name: str, names: list[str]) -> None:
    if name not in names:
        raise NotFound(f"no vote names {name}: {unknown_key(name, names[:2000]).partition('; ')[2][:300]}")


def _add_examples_and_traits(result: Comparison, battles: list[Battle]) -> None:
    lost = [battle for battle in battles if battle.winner == Battle.WINNER_RIGHT]
    won = [battle for battle in battles if battle.winner == Battle.WINNER_LEFT]
    for outcome, subset in ((result.lost, lost), (result.won, won)):
        if subset:
            outcome.num_battles = len(subset)
            outcome.first.CopyFrom(_traits([battle.left for battle in subset]))
            outcome.second.CopyFrom(_traits([battle.right for battle in subset]))
    for battle in lost[:EXAMPLES]:
        example = result.examples.add(name=battle.name, left=battle.left, right=battle.right, winner=battle.winner)
        example.conversation.chat_history.extend(battle.conversation.chat_history[-EXAMPLE_TURNS:])


def _traits(sides: list[Side]) -> Comparison.Traits:
    known = [side.cut_off for side in sides if side.HasField("cut_off")]
    return Comparison.Traits(
        length=statistics.fmean(len(side.text) for side in sides),
        cut_off=statistics.fmean(known) if known else None,
        repetition=statistics.fmean(repetition(side.text) for side in sides),
    )
