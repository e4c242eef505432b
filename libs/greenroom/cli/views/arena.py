"""Views of ratings, comparisons and retirements."""

import textwrap
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from greenroom.cli.views import versions
from greenroom.cli.views.layout import excerpt, local_time, number, paragraphs, sparse_table, styled, table
from greenroom.core.formatting import describe_comparison
from greenroom.core.io.proto_json import field_or_none
from greenroom.core.names import PEOPLE
from greenroom.v1.arena_pb2 import Battle, Comparison, Leaderboard
from greenroom.v1.gateway_pb2 import RetireResponse
from greenroom.v1.submission_pb2 import Submission

VERDICTS = {"better": ("is better than", "green"), "worse": ("is worse than", "red")}


def leaderboard(board: Leaderboard, submissions: list[Submission]) -> RenderableType:
    """A table for each source of votes, and then how the versions in them differ."""
    if not board.rows:
        return "no votes yet; `greenroom arena run` plays some battles"
    others = [source for source in board.sources if source.judge != (board.judge or PEOPLE)]
    elsewhere = {row.name for source in others for row in source.rows}
    main_rows = [row for row in board.rows if row.num_battles or row.name not in elsewhere]
    all_rows = [*main_rows, *(row for source in others for row in source.rows)]
    names = {row.name for row in all_rows}
    records = {record.submission_id: record for record in submissions if record.submission_id in names}
    tables = [_ratings(main_rows, _votes(board), records)]
    tables += [_ratings(source.rows, _votes(source), records) for source in others if source.rows]
    notes = [f"not shown: {_votes(source)}" for source in others if not source.rows]
    if elsewhere:
        notes.append("each table has its own scale, so ratings in different tables cannot be compared")
    if any(row.frontier for row in all_rows):
        notes.append("* no other model beats it on rating, safety and throughput together")
    if any(row.provisional for row in all_rows):
        notes.append("? it has only won or only lost, so its rating is a rough guess")
    if board.HasField("length_effect"):
        notes.append(_length_bias(board.length_effect))
    return paragraphs(*tables, styled("\n".join(notes), "dim"), *versions.differences(records.values()))


def _length_bias(length_effect: float) -> str:
    points = length_effect / 3  # the effect is per unit of (a - b) / (a + b), which is 1/3 where a = 2b
    bias = f"these votes favour {'longer' if points >= 0 else 'shorter'} replies"
    size = f"writing twice as much as its rival {'gains' if points >= 0 else 'costs'} a model {abs(points):.0f}"
    return f"{bias}: {size} rating points. The ratings above are corrected for that."


def _votes(source: Leaderboard | Leaderboard.Source) -> str:
    return f"{source.num_votes:,} vote{'s' * (source.num_votes != 1)}" + (f" by {source.judge}" if source.judge else "")


def _ratings(rated: Sequence[Leaderboard.Row], title: str, records: dict[str, Submission]) -> RenderableType:
    has_groups, has_frontier = len({row.group for row in rated} - {0}) > 1, any(row.frontier for row in rated)
    rows = [
        {
            "": "*" * row.frontier if has_frontier else None,
            "group": row.group if has_groups and row.group else None,
            "submission" if records else "name": row.name
            + (f" (+{len(row.submissions) - 1} identical)" if len(row.submissions) > 1 else ""),
            "rating": f"{row.rating:.0f}{'?' if row.provisional else ''}" if row.HasField("rating") else None,
            "95% interval": f"{row.lower:.0f} to {row.upper:.0f}" if row.HasField("lower") else None,
            "battles": row.num_battles,
            "won": number(field_or_none(row, "win_ratio"), ".1%"),
            "safe": number(field_or_none(row, "family_friendly_score"), ".0%"),
            "replies/s": number(field_or_none(row, "throughput_3p7s"), "g"),
            "status": field_or_none(row, "status"),
            "model": versions.model_name(records[row.name]) if row.name in records else None,
        }
        for row in rated
    ]
    return Group(styled(title, "bold"), sparse_table(rows) or "")


def comparison(result: Comparison) -> RenderableType:
    summary = _verdict(result)
    if result.verdict == "undecided" and result.num_battles:
        needed = f"At that ratio, about {result.battles_needed:,} more on new conversations would decide."
        summary.renderables.append(needed if result.battles_needed else "They are too close to call.")
    traits = [
        (
            model,
            f"the {outcome.num_battles} that it {'won' if model == winner else 'lost'}",
            f"{means.length:.0f}",
            number(field_or_none(means, "cut_off"), ".0%"),
            f"{means.repetition:.0%}",
        )
        for winner, outcome in ((result.second, result.lost), (result.first, result.won))
        for model, means in ((result.first, outcome.first), (result.second, outcome.second))
        if outcome.num_battles
    ]
    replies = table(("replies of", "in battles", "characters", "cut off", "repeated"), traits) if traits else None
    return paragraphs(summary, replies, *map(_example, result.examples), *map(_verdict, result.others))


def _verdict(result: Comparison) -> Group:
    words, colour = VERDICTS.get(result.verdict, ("is not yet shown to be better or worse than", "yellow"))
    source = f", by the votes of {result.judge}" if result.judge else ""
    return Group(
        styled(f"{result.first} {words} {result.second}{source}", f"bold {colour}"), f"{describe_comparison(result)}."
    )


def _example(battle: Battle) -> Group:
    lines = [(turn.sender, turn.message) for turn in battle.conversation.chat_history[-1:]]
    lines += [("loser", battle.left.text), ("winner", battle.right.text)]
    return Group(*(Text.assemble(styled(f"{who:>8}  ", "dim"), styled(excerpt(text, 300))) for who, text in lines))


def retirement(response: RetireResponse) -> str:
    verb, lines = "would retire" if response.dry_run else "retired", []
    if not response.retired:
        found = "no model can be retired yet" if response.spared else "no deployed model is shown to be worse"
        lines.append(f"by the votes of {response.policy.judge}, {found}")
    for item in response.retired:
        then = f"Unless it is redeployed, it is torn down after {local_time(item.teardown_time)}."
        lines += [
            f"{verb} {item.submission_id}",
            textwrap.indent(f"{describe_comparison(item.evidence)}.\n{then}", "  "),
        ]
    for spared in response.spared:
        lines.append(f"{spared.submission_id} is worse than {spared.evidence.second}, and stays: {spared.reason}")
    return "\n".join(lines)
