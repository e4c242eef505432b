"""Turns judges' scores, shaped [prompts, replies, objectives], into training pairs and a round's metrics."""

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


def reply_win_rates(policy: Array, base: Array) -> Array:
    """Each reply's win rate against the base model's replies to the same prompt."""
    return np.asarray((np.sign(policy[:, :, None] - base[:, None]).mean(2) + 1) / 2)


def standing(objectives: Sequence[str], policy: Array, base: Array) -> Standing:
    rates = reply_win_rates(policy, base)
    return Standing(objectives, rates.mean((0, 1)) - 0.5, rates.max(1).mean(0) - 0.5)


def score_scale(base: Array) -> Array:
    """Each objective's standard deviation among the base model's replies to a prompt. Judges share no scale."""
    deviation = np.sqrt(base.var(1, ddof=1).mean(0))
    return np.where(deviation > TIE, deviation, 1.0)


def pairs(scores: Array, aim: Aim) -> list[Pair]:
    """Takes scores divided by `score_scale`. A prompt whose replies all tie gives no pair."""
    found = []
    for prompt, replies in enumerate(scores):
        totals = replies @ aim.weights
        best, worst = int(totals.argmax()), int(totals.argmin())
        gaps = replies[best] - replies[worst]
        # A preference margin is twice the Bradley-Terry probability that the first is preferred, minus 1.
        target = float((gaps if aim.by_gap else np.tanh(gaps / 2)) @ aim.weights)
        if totals[best] - totals[worst] > TIE:
            found.append(Pair(prompt, best, worst, target))
    return found


def most_common_reply(texts: Sequence[str]) -> tuple[str, float]:
    """The most frequent reply and its share. A model can game judges with a stock reply, which win rates hide."""
    ((text, count),) = Counter(texts).most_common(1)
    return text, count / len(texts)


def evaluation(objectives: Sequence[str], policy: Array, base: Array) -> Round:
    rates = reply_win_rates(policy, base).mean(1)
    by_objective = [_win_rate(name, rates[:, i]) for i, name in enumerate(objectives)]
    return Round(
        win_rates=by_objective,
        mean=_win_rate("mean", rates.mean(1)),
        worst_objective=min(by_objective, key=lambda rate: rate.win_rate).objective,
        nash_product=float(np.maximum(rates.mean(0) - 0.5, 0).prod()),
    )


def _win_rate(objective: str, rates: Array) -> Round.WinRate:
    """The mean with its 95% interval. One added win and one added loss keep it from collapsing if all agree."""
    from scipy import stats

    margin = stats.t.ppf(0.975, len(rates) - 1) * np.std([*rates, 0, 1], ddof=1) / np.sqrt(len(rates))
    mean = float(rates.mean())
    return Round.WinRate(objective=objective, win_rate=mean, lower=max(0, mean - margin), upper=min(1, mean + margin))
