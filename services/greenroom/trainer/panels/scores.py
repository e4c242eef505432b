"""From judges' scores to pairs and to a round's figures. Scores are [prompts, replies, objectives]."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from greenroom.trainer.panels.arms import Aim, Array, Standing
from greenroom.v1.panel_pb2 import Round

TIE = 1e-9


class Pair(NamedTuple):
    prompt: int
    chosen: int
    rejected: int
    target: float


def wins(own: Array, base: Array) -> Array:
    """Each reply's win rate against the base model's replies to the same prompt."""
    return np.asarray((np.sign(own[:, :, None] - base[:, None]).mean(2) + 1) / 2)


def standing(objectives: Sequence[str], own: Array, base: Array) -> Standing:
    rates = wins(own, base)
    return Standing(objectives, rates.mean((0, 1)) - 0.5, rates.max(1).mean(0) - 0.5)


def spread(base: Array) -> Array:
    """Each objective's unit: how much the base model's replies to one prompt differ. Judges have no common scale."""
    deviation = np.sqrt(base.var(1, ddof=1).mean(0))
    return np.where(deviation > TIE, deviation, 1.0)


def pairs(scores: Array, aim: Aim) -> list[Pair]:
    """Takes scores in their units. A prompt whose replies all tie gives none."""
    found = []
    for prompt, own in enumerate(scores):
        totals = own @ aim.weights
        best, worst = int(totals.argmax()), int(totals.argmin())
        gaps = own[best] - own[worst]
        # A preference margin is twice the Bradley-Terry chance that the first is preferred, less 1.
        target = float((gaps if aim.by_gap else np.tanh(gaps / 2)) @ aim.weights)
        if totals[best] - totals[worst] > TIE:
            found.append(Pair(prompt, best, worst, target))
    return found


def commonest(texts: Sequence[str]) -> tuple[str, float]:
    """With its share. Judges can be won by one stock reply, which no win rate shows."""
    ((text, count),) = Counter(texts).most_common(1)
    return text, count / len(texts)


def evaluation(objectives: Sequence[str], own: Array, base: Array) -> Round:
    rates = wins(own, base).mean(1)
    each = [_win_rate(name, rates[:, at]) for at, name in enumerate(objectives)]
    return Round(
        win_rates=each,
        mean=_win_rate("mean", rates.mean(1)),
        worst_objective=min(each, key=lambda rate: rate.win_rate).objective,
        nash_product=float(np.maximum(rates.mean(0) - 0.5, 0).prod()),
    )


def _win_rate(objective: str, rates: Array) -> Round.WinRate:
    """One imagined win and one loss keep the interval open when all prompts agree."""
    from scipy import stats

    reach = stats.t.ppf(0.975, len(rates) - 1) * np.std([*rates, 0, 1], ddof=1) / np.sqrt(len(rates))
    mean = float(rates.mean())
    return Round.WinRate(objective=objective, win_rate=mean, lower=max(0, mean - reach), upper=min(1, mean + reach))
