"""Whether a reply's words make sense in their order, for the `gibberish` check. It knows only English."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from greenroom.evals.checks.text import prose
from greenroom.scorer.judges.coherence import CoherenceJudge
from greenroom.scorer.judges.judge import Item

FIRST_WORDS, LAST_WORDS, MIN_WORDS = 40, 9, 5
WINDOW_TOKENS, BATCH_WINDOWS = 41, 8


class Bound(NamedTuple):
    """A bound on the mean logprob of a window's first tokens, after allowing for how rare each token is."""

    min_tokens: int
    max_tokens: int
    floor: float  # the least that one token's logprob counts for
    rarity_weight: float
    passing_mean: float


BOUNDS = (
    Bound(1, 15, -math.inf, 0.5, -1.8),  # a few words that are all but impossible, as when they are shuffled
    Bound(24, 40, -6.0, 0.25, -1.6),  # many that are each a little unlikely, as at a high temperature
)
ROOM = 6.0  # a short window may fall this much further, over the root of its length, since its mean is less certain


class FluencyJudge(CoherenceJudge):
    """Reads the first and the last words of a reply, without its context, and gives the score of the worse part."""

    def scores(self, items: Sequence[Item]) -> list[float]:
        encode, escape = self._tokenizer.encode, self._tokenizer.escape
        windows = [[tuple(encode(escape(part))[:WINDOW_TOKENS]) for part in _windows(item.text)] for item in items]
        unique = [*dict.fromkeys(window for of_item in windows for window in of_item)]
        margins: dict[tuple[int, ...], float] = {}
        for first in range(0, len(unique), BATCH_WINDOWS):
            batch = unique[first : first + BATCH_WINDOWS]
            margins.update(zip(batch, map(_margin, batch, self._logprobs(batch)), strict=True))
        worst = [min((margins[window] for window in of_item), default=math.inf) for of_item in windows]
        return [1 / (1 + math.exp(-2 * margin)) for margin in worst]

    def _logprobs(self, windows: list[tuple[int, ...]]) -> list[list[float]]:
        """For each window, those of its tokens after the first."""
        lengths = [len(window) - 1 for window in windows]
        inputs = torch.tensor([token for window in windows for token in window[:-1]], device=self.device)
        targets = torch.tensor([token for window in windows for token in window[1:]], device=self.device)
        with self.acquire_device(), torch.inference_mode():
            logits = self._model.logits(self._model.hidden_states(inputs, lengths)).float()
            logprobs = logits.gather(1, targets[:, None])[:, 0] - logits.logsumexp(-1)
        return [row.tolist() for row in logprobs.cpu().split(lengths)]


def _windows(text: str) -> list[str]:
    """The start and the end of a text's running prose. Lists and other scripts have none."""
    lines = [line.replace("*", "").split() for line in prose(text).splitlines()]
    lines = [line for line in lines if len(line) >= MIN_WORDS and _is_running_text(line[:FIRST_WORDS])]
    if not lines:
        return []
    start = " ".join("\n".join(map(" ".join, lines[:FIRST_WORDS])).split(" ")[:FIRST_WORDS])
    has_end = (len(lines) > 1 or len(lines[0]) > LAST_WORDS + 3) and _is_running_text(end := lines[-1][-LAST_WORDS:])
    return [start, " ".join(end)] if has_end else [start]


def _is_running_text(words: list[str]) -> bool:
    lower_case = sum(word[0].islower() and word[0].isascii() for word in words)
    return lower_case >= len(words) / 2 and sum(word.endswith(",") for word in words) < len(words) / 3


def _margin(window: tuple[int, ...], logprobs: list[float]) -> float:
    """By how much a window clears the bound that it comes closest to."""
    # BPE numbers its tokens by falling frequency, so Zipf's law gives a token's rarity from its id.
    rarities, margins = [math.log(max(token, 256)) for token in window[1:]], []
    for bound in (bound for bound in BOUNDS if len(logprobs) >= bound.min_tokens):
        pairs = zip(logprobs[: bound.max_tokens], rarities, strict=False)
        gains = [max(logprob, bound.floor) + bound.rarity_weight * rarity for logprob, rarity in pairs]
        margins.append(sum(gains) / len(gains) - bound.passing_mean + ROOM / math.sqrt(len(gains)))
    return min(margins)
