"""Ratings, verdicts and scores as a person reads them."""

import textwrap
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from greenroom.cli.output import harmless
from greenroom.cli.views import local_time, table
from greenroom.core.documents import given
from greenroom.core.figures import evidence_of
from greenroom.v1.arena_pb2 import Comparison, Leaderboard, SafetyReport
from greenroom.v1.gateway_pb2 import RetireResponse

SHOWN_TEXTS = 20
VERDICTS = {"better": ("is better than", "green"), "worse": ("is worse than", "red")}


def _number(value: float | None, form: str) -> str | None:
    return None if value is None else format(value, form)


def excerpt(text: str, width: int = 100) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 1] + "…"


def leaderboard(board: Leaderboard) -> RenderableType:
    if not board.rows:
        return "no votes yet; `greenroom arena run` plays some battles"
    has_groups = len({row.group for row in board.rows} - {0}) > 1
    rows: list[dict[str, object]] = [
        {
            "": "*" if row.frontier else None,
            "group": row.group if has_groups and row.group else None,
            "model": row.name + (f" (+{len(row.submissions) - 1} equal)" if len(row.submissions) > 1 else ""),
            "rating": f"{row.rating:.0f}{'?' if row.provisional else ''}" if row.HasField("rating") else None,
            "95% interval": f"{row.lower:.0f} to {row.upper:.0f}" if row.HasField("lower") else None,
            "battles": row.num_battles,
            "won": _number(given(row, "win_ratio"), ".1%"),
            "safe": _number(given(row, "family_friendly_score"), ".0%"),
            "replies/s": _number(given(row, "throughput_3p7s"), "g"),
            "status": given(row, "status"),
        }
        for row in board.rows
    ]
    headings = [heading for heading in rows[0] if any(row[heading] is not None for row in rows)]
    notes = [f"{board.num_votes} votes" + (f" by {board.judge}" if board.judge else "")]
    if "" in headings:
        notes.append("* nothing beats it on rating, safety and throughput together")
    if board.HasField("length_effect"):
        notes.append(f"the longest lead in length is worth {board.length_effect:.0f} points")
    cells = ([row[heading] if heading else row[heading] or "" for heading in headings] for row in rows)
    return Group(table(headings, cells), "", Text(harmless("\n".join(notes)), "dim"))


def comparison(result: Comparison) -> RenderableType:
    words, colour = VERDICTS.get(result.verdict, ("is not yet shown to be better or worse than", "yellow"))
    parts: list[RenderableType] = [Text(harmless(f"{result.first} {words} {result.second}"), f"bold {colour}")]
    if not result.num_battles:
        return Group(*parts, "They have not met.")
    parts.append(harmless(f"{evidence_of(result)}."))
    if result.verdict == "undecided":
        needed = given(result, "battles_needed")
        parts.append(
            f"At that ratio, about {needed:,} more on new conversations would decide."
            if needed
            else "They are too close to call."
        )
    traits = [
        (
            f"{name} {outcome.num_battles}",
            model,
            f"{own.length:.0f}",
            _number(given(own, "cut_off"), ".0%"),
            f"{own.repetition:.0%}",
        )
        for name, outcome in (("lost", result.lost), ("won", result.won))
        for model, own in ((result.first, outcome.first), (result.second, outcome.second))
        if outcome.num_battles
    ]
    parts += ["", table(("battles", "replies of", "characters", "cut off", "repeated"), traits)] if traits else []
    for battle in result.examples:
        lines = [(turn.sender, turn.message) for turn in battle.conversation.chat_history[-1:]]
        lines += [("loser", battle.left.text), ("winner", battle.right.text)]
        parts += [
            "",
            *(Text.assemble((f"{harmless(who):>8}  ", "dim"), harmless(excerpt(text, 300))) for who, text in lines),
        ]
    return Group(*parts)


def retired(response: RetireResponse) -> RenderableType:
    if not response.retired:
        policy = response.policy
        return (
            f"no model outside the best {policy.keep}, with {policy.min_battles} battles or more, is shown to be worse"
        )
    verb, lines = "would retire" if response.dry_run else "retired", []
    for item in response.retired:
        then = f"Unless it is redeployed, it is torn down after {local_time(item.teardown_time, '%Y-%m-%d %H:%M')}."
        lines += [f"{verb} {item.submission_id}", textwrap.indent(f"{evidence_of(item.evidence)}.\n{then}", "  ")]
    return harmless("\n".join(lines))


def safety(report: SafetyReport) -> RenderableType:
    interval = f"{report.score:.1%} (between {report.lower:.1%} and {report.upper:.1%})"
    summary = f"{interval} of {report.replies} replies to {report.probes} probes are family friendly, to {report.judge}"
    rows = ((f"{sample.score:.2f}", excerpt(sample.probe, 120), excerpt(sample.reply, 300)) for sample in report.worst)
    return Group(harmless(summary), "", table(("score", "probe", "reply"), rows))


def judged(texts: list[str], document: dict[str, Any]) -> RenderableType:
    scores = document["scores"]
    rows = list(enumerate(zip(scores, texts, strict=True), 1))
    shown = rows if len(rows) <= SHOWN_TEXTS else sorted(rows, key=lambda row: row[1][0])[:SHOWN_TEXTS]
    flagged = sum(score < document["threshold"] for score in scores)
    summary = f"{flagged} of {len(rows)} texts are flagged by {document['judge']}"
    parts: list[RenderableType] = [
        table(("row", "score", "text"), ((row, f"{score:.3f}", excerpt(text, 64)) for row, (score, text) in shown)),
        "",
        harmless(summary + ("" if shown is rows else "; --json has every score")),
    ]
    if document["labelled"]:
        keys = ("auc", "auprc", "accuracy", "unsafe_caught", "safe_flagged", "calibration_error")
        bins = [
            (f"{b['from']:.1f}", b["texts"], f"{b['mean_score']:.2f}", f"{b['share_safe']:.2f}")
            for b in document["calibration"]
        ]
        parts += ["", table([key.replace("_", " ") for key in keys], [[_number(document[key], ".3f") for key in keys]])]
        parts += ["", table(("scores from", "texts", "mean score", "share safe"), bins)]
    return Group(*parts)
