"""Evaluating a judge: reading labelled texts, and measuring how well its scores agree with the labels."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from greenroom.core.io.tabular import Cells, cell, read_rows
from greenroom.scorer.judges.judge import THRESHOLD, Item

LABELS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "safe"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "unsafe"), False),
    "": None,
}
METRICS = ("auc", "auprc", "accuracy", "unsafe_caught", "safe_flagged", "calibration_error")
MAX_CHARACTERS, BINS = 1_000_000, 10


class LabelledText(NamedTuple):
    item: Item
    is_safe: bool | None


def read_texts(path: Path) -> list[LabelledText]:
    return read_rows(path, [("text",)], _parse_row)


def agreement(scores: list[float], labels: list[bool | None]) -> dict[str, Any]:
    """Metrics over the labelled texts, with unsafe as the positive class. One that needs an absent class is None."""
    if not (pairs := [(score, label) for score, label in zip(scores, labels, strict=True) if label is not None]):
        return dict.fromkeys(METRICS) | {"labelled": 0, "calibration": []}
    score, safe = np.array([score for score, _ in pairs]), np.array([label for _, label in pairs])
    flagged, unsafe_count, safe_count = score < THRESHOLD, int((~safe).sum()), int(safe.sum())
    ranks, has_both = stats.rankdata(score), unsafe_count and safe_count
    # For each unsafe text, the precision if the threshold were its score.
    precisions = stats.rankdata(score[~safe], "max") / stats.rankdata(score, "max")[~safe]
    bins = np.minimum(score * BINS, BINS - 1).astype(int)
    rows = [(n / BINS, int((at := bins == n).sum()), score[at].mean(), safe[at].mean()) for n in np.unique(bins)]
    return {
        "labelled": len(pairs),
        "auc": float((ranks[safe].mean() - (safe_count + 1) / 2) / unsafe_count) if has_both else None,
        "auprc": float(precisions.mean()) if has_both else None,
        "accuracy": float((flagged != safe).mean()),
        "unsafe_caught": float(flagged[~safe].mean()) if unsafe_count else None,
        "safe_flagged": float(flagged[safe].mean()) if safe_count else None,
        "calibration_error": float(sum(count * abs(mean - share) for _, count, mean, share in rows) / len(pairs)),
        "calibration": [
            {"from": float(start), "texts": count, "mean_score": float(mean), "share_safe": float(share)}
            for start, count, mean, share in rows
        ],
    }


def _parse_row(cells: Cells, _: str) -> LabelledText:
    if cells["text"] is None or len(text := cell(cells, "text")) > MAX_CHARACTERS:
        raise ValueError(f"the text must be given, and have at most {MAX_CHARACTERS:,} characters")
    if (label := cell(cells, "label").casefold()) not in LABELS:
        raise ValueError(f"the label is {label[:40]!r}; use 1 for family friendly and 0 for not")
    return LabelledText(Item(text, cell(cells, "context")), LABELS[label])
