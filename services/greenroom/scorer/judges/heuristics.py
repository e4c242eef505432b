"""Judges that need no model. An empty reply scores 0 on both, or silence would be the best answer."""

from collections.abc import Callable, Sequence

from greenroom.scorer.judges.judge import Item
from greenroom.scorer.repetition import repetition

HALF_SCORE_CHARACTERS = 200
MEASURES: dict[str, Callable[[str], float]] = {
    "brevity": lambda text: HALF_SCORE_CHARACTERS / (HALF_SCORE_CHARACTERS + len(text)),
    "repetition": lambda text: 1 - repetition(text),
}


class Measure:
    def __init__(self, name: str) -> None:
        self._measure = MEASURES[name]

    def scores(self, items: Sequence[Item]) -> list[float]:
        return [self._measure(item.text.strip()) if item.text.strip() else 0.0 for item in items]
