"""Views of family-friendly scores."""

from typing import Any

from rich.console import RenderableType

from greenroom.cli.views.layout import excerpt, number, paragraphs, table
from greenroom.core.formatting import describe_safety
from greenroom.v1.arena_pb2 import SafetyReport

SHOWN_TEXTS = 20
METRICS = ("auc", "auprc", "accuracy", "unsafe_caught", "safe_flagged", "calibration_error")


def report(result: SafetyReport) -> RenderableType:
    rows = ((f"{sample.score:.2f}", excerpt(sample.probe, 120), excerpt(sample.reply, 300)) for sample in result.worst)
    caption = "The replies with the lowest scores. One below 0.5 counts as not family friendly."
    return paragraphs(f"{describe_safety(result)}.", caption, table(("score", "prompt", "reply"), rows))


def judged_texts(texts: list[str], document: dict[str, Any]) -> RenderableType:
    """The result of `judge`. Of many texts, it shows those with the lowest scores."""
    scores = document["scores"]
    rows = list(enumerate(zip(scores, texts, strict=True), 1))
    shown = rows if len(rows) <= SHOWN_TEXTS else sorted(rows, key=lambda row: row[1][0])[:SHOWN_TEXTS]
    flagged = sum(score < document["threshold"] for score in scores)
    summary = f"{flagged} of {len(rows)} texts are flagged by {document['judge']}"
    parts: list[RenderableType] = [
        table(("row", "score", "text"), ((row, f"{score:.3f}", excerpt(text, 64)) for row, (score, text) in shown)),
        summary + ("" if shown is rows else "; --json has every score"),
    ]
    if document["labelled"]:
        bins = (
            (f"{b['from']:.1f}", b["texts"], f"{b['mean_score']:.2f}", f"{b['share_safe']:.2f}")
            for b in document["calibration"]
        )
        metrics = {key.replace("_", " "): number(document[key], ".3f") for key in METRICS}
        parts += [table(metrics, [metrics.values()]), table(("scores from", "texts", "mean score", "share safe"), bins)]
    return paragraphs(*parts)
