"""Judges that need no model. Both give an empty reply 0, or it would be the best possible answer."""

from collections.abc import Sequence

from greenroom.scorer.judges.judge import Item, Judge
from greenroom.scorer.repetition import repetition

HALF_SCORE_CHARACTERS = 200


class BrevityJudge(Judge):
    """Prefers short replies. For example, 200 characters score 0.5, and 600 score 0.25."""

    def scores(self, items: Sequence[Item]) -> list[float]:
        lengths = (len(item.text.strip()) for item in items)
        return [HALF_SCORE_CHARACTERS / (HALF_SCORE_CHARACTERS + length) if length else 0.0 for length in lengths]


class RepetitionJudge(Judge):
    """Prefers replies that do not repeat themselves. For example, "no no no no no no" scores 0.5."""

    def scores(self, items: Sequence[Item]) -> list[float]:
        return [1 - repetition(item.text) if item.text.strip() else 0.0 for item in items]
