"""Rating and comparing models from a file of votes, without a mesh."""

from pathlib import Path

from greenroom.cli import output
from greenroom.core.errors import BadInput, NotFound
from greenroom.core.names import PEOPLE
from greenroom.scorer.ratings import reports
from greenroom.scorer.votes.arrays import VotesBuilder
from greenroom.scorer.votes.files import FileVote, by_source, read_votes
from greenroom.scorer.votes.outcomes import with_on_left
from greenroom.v1.arena_pb2 import Comparison, Leaderboard


def leaderboard(file: Path, voters: str, anchor: str, control_length: bool) -> Leaderboard:
    sources = _sources(file, voters)
    judge = voters or next(iter(sources))
    board = reports.leaderboard(VotesBuilder().add(vote.row for vote in sources[judge]), anchor, control_length)
    board.judge = "" if [*sources] == [PEOPLE] else judge  # a file need not say who voted
    for source, votes in sources.items():
        listed = board.sources.add(judge=source, num_votes=len(votes))
        if source != judge and not (voters or anchor or control_length):
            listed.rows.extend(reports.leaderboard(VotesBuilder().add(vote.row for vote in votes)).rows)
    return board


def comparison(file: Path, voters: str, first: str, second: str) -> Comparison:
    sources, results = _sources(file, voters), []
    models = sorted({model for votes in sources.values() for vote in votes for model in vote.row[:2]})
    for name in (first, second):
        reports.require_known(name, models)
    for source in [voters] if voters else sources:
        votes = [vote for vote in sources[source] if {*vote.row[:2]} == {first, second}]
        battles = (with_on_left(vote.battle(), {first}) for vote in reversed(votes) if vote.texts)
        results.append(reports.comparison(VotesBuilder().add(vote.row for vote in votes), first, second, battles))
        results[-1].judge = "" if [*sources] == [PEOPLE] else source
    main, *others = [result for result in results if result.num_battles] or results[:1]
    main.others.extend(others)
    return main


def read(file: Path) -> list[FileVote]:
    """Reads the votes. Duplicates, and votes of a model against itself, are left out with a warning."""
    kept: dict[object, FileVote] = {}
    left_out: dict[str, list[str]] = {}
    for vote in read_votes(file):
        if vote.row.left == vote.row.right:
            left_out.setdefault("have one model on both sides", []).append(vote.place)
        elif kept.setdefault(vote.identity if vote.battle_id else vote.place, vote) is not vote:
            left_out.setdefault("repeat an earlier one, including its battle_id", []).append(vote.place)
    for reason, places in left_out.items():
        output.warn(f"{len(places)} votes {reason}, and are left out: {', '.join(places[:10])}")
    if not kept:
        raise BadInput(f"{file} has no vote between two different models")
    return list(kept.values())


def _sources(file: Path, voters: str) -> dict[str, list[FileVote]]:
    if voters not in ("", *(sources := by_source(read(file)))):
        raise NotFound(f"{file} has no votes by {voters}; use {', '.join(sources)}")
    return sources
