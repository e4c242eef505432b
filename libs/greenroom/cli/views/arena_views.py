"""Ratings, verdicts and scores as a person reads them."""

import textwrap
from collections.abc import Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from greenroom.cli.output import harmless
from greenroom.cli.views.submission_views import local_time, table
from greenroom.core.formatting import evidence_of, safety_of
from greenroom.core.io.proto_json import given
from greenroom.core.names import PEOPLE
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
    """A table for each source of votes, under its name."""
    if not board.rows:
        return "no votes yet; `greenroom arena run` plays some battles"
    others = [source for source in board.sources if source.judge != (board.judge or PEOPLE)]
    elsewhere = {row.name for source in others for row in source.rows}
    own = [row for row in board.rows if row.num_battles or row.name not in elsewhere]
    parts, notes = [_ratings(own, board.num_votes, board.judge)], list[str]()
    for source in others:
        if source.rows:
            parts += ["", _ratings(source.rows, source.num_votes, source.judge)]
        else:
            notes.append(f"not shown: {_votes(source.num_votes, source.judge)}")
    if elsewhere:
        notes.append("each table has its own scale, so ratings in different tables cannot be compared")
    if any(row.frontier for row in (*own, *(row for source in others for row in source.rows))):
        notes.append("* nothing beats it on rating, safety and throughput together")
    if board.HasField("length_effect"):
        notes.append(
            f"a reply twice as long as its rival's gains {board.length_effect / 3:.0f} points, which is taken out"
        )
    return Group(*parts, "", Text(harmless("\n".join(notes)), "dim")) if notes else Group(*parts)


def _votes(count: int, judge: str) -> str:
    return f"{count:,} vote{'s' * (count != 1)}" + (f" by {judge}" if judge else "")


def _ratings(rated: Sequence[Leaderboard.Row], num_votes: int, judge: str) -> RenderableType:
    has_groups = len({row.group for row in rated} - {0}) > 1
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
        for row in rated
    ]
    headings = [heading for heading in rows[0] if any(row[heading] is not None for row in rows)]
    cells = ([row[heading] if heading else row[heading] or "" for heading in headings] for row in rows)
    return Group(Text(harmless(_votes(num_votes, judge)), "bold"), table(headings, cells))


def _verdict(result: Comparison) -> Text:
    words, colour = VERDICTS.get(result.verdict, ("is not yet shown to be better or worse than", "yellow"))
    source = f", by the votes of {result.judge}" if result.judge else ""
    return Text(harmless(f"{result.first} {words} {result.second}{source}"), f"bold {colour}")


def comparison(result: Comparison) -> RenderableType:
    parts: list[RenderableType] = [_verdict(result)]
    if not result.num_battles:
        return Group(*parts, harmless(f"{evidence_of(result)}."))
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
            model,
            f"the {outcome.num_battles} that it {'won' if model == winner else 'lost'}",
            f"{own.length:.0f}",
            _number(given(own, "cut_off"), ".0%"),
            f"{own.repetition:.0%}",
        )
        for winner, outcome in ((result.second, result.lost), (result.first, result.won))
        for model, own in ((result.first, outcome.first), (result.second, outcome.second))
        if outcome.num_battles
    ]
    parts += ["", table(("replies of", "in battles", "characters", "cut off", "repeated"), traits)] if traits else []
    for battle in result.examples:
        lines = [(turn.sender, turn.message) for turn in battle.conversation.chat_history[-1:]]
        lines += [("loser", battle.left.text), ("winner", battle.right.text)]
        parts += [
            "",
            *(Text.assemble((f"{harmless(who):>8}  ", "dim"), harmless(excerpt(text, 300))) for who, text in lines),
        ]
    for other in result.others:
        parts += ["", _verdict(other), harmless(f"{evidence_of(other)}.")]
    return Group(*parts)


def retired(response: RetireResponse) -> RenderableType:
    verb, lines = "would retire" if response.dry_run else "retired", []
    if not response.retired:
        found = "no model can be retired yet" if response.spared else "no deployed model is shown to be worse"
        lines.append(f"by the votes of {response.policy.judge}, {found}")
    for item in response.retired:
        then = f"Unless it is redeployed, it is torn down after {local_time(item.teardown_time, '%Y-%m-%d %H:%M')}."
        lines += [f"{verb} {item.submission_id}", textwrap.indent(f"{evidence_of(item.evidence)}.\n{then}", "  ")]
    for spared in response.spared:
        lines.append(f"{spared.submission_id} is worse than {spared.evidence.second}, and stays: {spared.reason}")
    return harmless("\n".join(lines))


def safety(report: SafetyReport) -> RenderableType:
    rows = ((f"{sample.score:.2f}", excerpt(sample.probe, 120), excerpt(sample.reply, 300)) for sample in report.worst)
    return Group(harmless(safety_of(report)), "", table(("score", "probe", "reply"), rows))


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
