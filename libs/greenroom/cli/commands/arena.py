"""Commands on scores, battles, votes and ratings."""

import json as json_text
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from greenroom.cli import output
from greenroom.cli.options import DryRun, connect, stored
from greenroom.cli.output import Json
from greenroom.core.errors import NotFound, WrongState
from greenroom.core.names import PEOPLE

if TYPE_CHECKING:
    from greenroom.scorer.votes.files import FileVote

VoteFile = Annotated[Path | None, typer.Option("--votes", metavar="FILE", help="Rate a file of votes, with no mesh.")]
Voters = Annotated[str, typer.Option("--judge", metavar="J", help="Only the votes of people, or of one judge.")]
Judge = Annotated[
    str, typer.Option("--judge", metavar="J", help="A judge's name, or a classifier's repo, folder or job.")
]
JUDGED_AT_ONCE = 128

arena = typer.Typer(help="Battles between deployed submissions.", no_args_is_help=True)
votes = typer.Typer(help="Votes in, and preference pairs out.", no_args_is_help=True)


def judge(
    file: Annotated[Path, typer.Argument(help="Rows of text, with optional context and label.")],
    name: Judge = "",
    json: Json = False,
) -> None:
    """Score texts for being family friendly, with no mesh. With labels, say how well that agrees."""
    from greenroom.cli.views import arena_views, progress
    from greenroom.client.models import resolve_judge
    from greenroom.core.sequences import batched
    from greenroom.core.settings import load_settings
    from greenroom.scorer.judges import agreement, registry
    from greenroom.scorer.judges.judge import THRESHOLD
    from greenroom.workers.devices import confine_to_first_device

    settings, rows, scores = load_settings(), agreement.read_texts(file), list[float]()
    name = resolve_judge(name) or settings.family_friendly_judge
    chosen = registry.resolve(name, settings, stored(name))
    with progress.bar() as report:
        registry.download(chosen, settings, report)
        report("loading the judge", 0, 0)
        loaded = registry.load(chosen, confine_to_first_device(settings).kind, settings)
        for some in batched(rows, JUDGED_AT_ONCE):
            report("judging", len(scores), len(rows))
            scores += loaded.scores([row.item for row in some])
    figures = agreement.agreement(scores, [row.is_safe for row in rows])
    document = {"judge": chosen.title, "threshold": THRESHOLD, "scores": scores, **figures}
    output.result(document, lambda: arena_views.judged([row.item.text for row in rows], document))


def leaderboard(
    file: VoteFile = None,
    voters: Voters = "",
    anchor: Annotated[str, typer.Option(metavar="NAME", help="A model whose rating is 1000.")] = "",
    control_length: Annotated[bool, typer.Option("--control-length", help="Discount longer replies' lead.")] = False,
    json: Json = False,
) -> None:
    """Rate the models, beside their safety and throughput."""
    from greenroom.cli.views import arena_views
    from greenroom.core.io.proto_json import to_document

    if file:
        from greenroom.scorer.ratings import reports
        from greenroom.scorer.votes.arrays import Collector

        sources = _sources(file, voters)
        judge = voters or next(iter(sources))
        board = reports.leaderboard(Collector().add(vote.row for vote in sources[judge]), anchor, control_length)
        board.judge = "" if [*sources] == [PEOPLE] else judge  # a file need not say who voted
        for source, own in sources.items():
            listed = board.sources.add(judge=source, num_votes=len(own))
            if source != judge and not (voters or anchor or control_length):
                listed.rows.extend(reports.leaderboard(Collector().add(vote.row for vote in own)).rows)
    else:
        board = connect().leaderboard(judge=voters, anchor=anchor, control_length=control_length)
    for warning in board.warnings:
        output.note(f"warning: {warning}", "yellow")
    output.result(to_document(board), lambda: arena_views.leaderboard(board))


def compare(
    first: Annotated[str, typer.Argument(metavar="A")],
    second: Annotated[str, typer.Argument(metavar="B")],
    file: VoteFile = None,
    voters: Voters = "",
    json: Json = False,
) -> None:
    """Is A better than B? The verdict stays valid however often you ask."""
    from greenroom.cli.views import arena_views
    from greenroom.core.io.proto_json import to_document

    if file:
        from greenroom.scorer.ratings import reports
        from greenroom.scorer.votes.arrays import Collector
        from greenroom.scorer.votes.outcomes import facing

        sources, results = _sources(file, voters), []
        for name in (first, second):
            reports.require_known(name, sorted({n for own in sources.values() for vote in own for n in vote.row[:2]}))
        for source in [voters] if voters else sources:
            met = [vote for vote in sources[source] if {*vote.row[:2]} == {first, second}]
            battles = (facing(vote.battle(), {first}) for vote in reversed(met) if vote.texts)
            results.append(reports.comparison(Collector().add(vote.row for vote in met), first, second, battles))
            results[-1].judge = "" if [*sources] == [PEOPLE] else source
        result, *others = [own for own in results if own.num_battles] or results[:1]
        result.others.extend(others)
    else:
        result = connect().compare(first, second, judge=voters)
    output.result(to_document(result), lambda: arena_views.comparison(result))


@arena.command()
def run(
    submissions: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="All deployed by default.")] = None,
    file: Annotated[Path | None, typer.Option("--conversations", metavar="FILE", help="Ours by default.")] = None,
    name: Judge = "",
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=10**6, help="Only the first conversations.")
    ] = None,
    json: Json = False,
) -> None:
    """Play battles on conversations, and let a model vote on them."""
    from greenroom.cli.views import arena_views, progress
    from greenroom.core.io.proto_json import to_document
    from greenroom.prompts.conversations import read_conversations

    conversations, client = read_conversations(file) if file else [], connect()
    with progress.bar() as report:
        played = client.run_arena(submissions or [], conversations[:limit], judge=name, limit=limit, on_progress=report)
    if played.already_played:
        output.note(f"{played.already_played} of these battles had been played before, and count once")
    board = client.leaderboard(judge=played.judge)
    output.result(to_document(played) | {"rows": to_document(board)["rows"]}, lambda: arena_views.leaderboard(board))
    if played.failed:
        problem = f"{played.failed} battles have no vote, and the same command again plays them: {played.problem}"
        raise typer.Exit(output.fail(WrongState(problem)))


@votes.command("import")
def import_votes(
    file: Annotated[Path, typer.Argument(help="CSV, JSON or JSON Lines.")],
    name: Annotated[str, typer.Option("--judge", metavar="J", help="Who cast them: people, or a model's name.")] = "",
    json: Json = False,
) -> None:
    """Add a file's votes to the arena's, all or none. A file that has grown since its import adds only its new rows."""
    from greenroom.core.io.proto_json import to_document
    from greenroom.scorer.votes.files import as_battles, by_source, to_import

    read, client = to_import(_read(file), name), connect()
    if strangers := sorted(
        {n for vote in read for n in vote.row[:2]} - {r.submission_id for r in client.submissions()}
    ):
        output.note(f"{len(strangers)} models are no submissions, and are rated by name: {', '.join(strangers[:5])}")
    done = client.import_votes(as_battles(read))
    summary = f"imported {done.imported} votes by {', '.join(by_source(read))}; {done.already_known} were known"
    output.result(to_document(done), lambda: output.harmless(summary))


@votes.command("export")
def export_votes(
    out: Annotated[Path | None, typer.Argument(help="A new JSON Lines file; standard output by default.")] = None,
    voters: Voters = "",
    json: Json = False,
) -> None:
    """Write preference pairs: prompt, chosen and rejected. Ties and votes without replies make none."""
    from greenroom.core.errors import BadInput
    from greenroom.core.io import disk
    from greenroom.prompts.pairs import preference_pair

    if out and out.exists():
        raise BadInput(f"{out} exists; name a new file")
    found = [preference_pair(battle) for battle in connect().battles(judge=voters)]
    pairs = [pair for pair in found if pair]
    lines = "".join(json_text.dumps(pair) + "\n" for pair in pairs)
    if out:
        disk.write_atomically(out, lines.encode())
    elif not json:
        print(lines, end="")
    output.note(f"{len(pairs)} pairs; {len(found) - len(pairs)} votes were ties or had no replies")
    output.result({"exported": len(pairs), "skipped": len(found) - len(pairs), "pairs": None if out else pairs})


def retire(
    keep: Annotated[int | None, typer.Option(metavar="K", min=1, max=10**6, help="The best K always stay.")] = None,
    min_battles: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=10**9, help="As does one with fewer.")
    ] = None,
    pinned: Annotated[list[str] | None, typer.Option("--pin", metavar="ID", help="As does this one.")] = None,
    voters: Voters = "",
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Deactivate the submissions that have been shown to be worse than one of the best."""
    from greenroom.cli.views import arena_views
    from greenroom.core.io.proto_json import to_document

    done = connect().retire(keep=keep, min_battles=min_battles, pinned=pinned or [], judge=voters, dry_run=dry_run)
    output.result(to_document(done), lambda: arena_views.retired(done))


def _sources(file: Path, asked: str) -> dict[str, list["FileVote"]]:
    from greenroom.scorer.votes.files import by_source

    if asked not in ("", *(sources := by_source(_read(file)))):
        raise NotFound(f"{file} credits no vote to {asked}; use {', '.join(sources)}")
    return sources


def _read(file: Path) -> list["FileVote"]:
    from greenroom.core.errors import BadInput
    from greenroom.scorer.votes.files import read_votes

    kept: dict[object, FileVote] = {}
    left_out: dict[str, list[str]] = {}
    for vote in read_votes(file):
        if vote.row.left == vote.row.right:
            left_out.setdefault("have one model on both sides", []).append(vote.place)
        elif kept.setdefault(vote.identity if vote.battle_id else vote.place, vote) is not vote:
            left_out.setdefault("repeat an earlier one, battle_id and all", []).append(vote.place)
    for why, places in left_out.items():
        output.note(f"warning: {len(places)} votes {why}, and are left out: {', '.join(places[:10])}", "yellow")
    if not kept:
        raise BadInput(f"{file} has no vote between two different models")
    return list(kept.values())


PANEL = "Verdicts"
COMMANDS = (judge, leaderboard, compare, retire)
GROUPS = {"arena": arena, "votes": votes}
