"""Commands on scores, battles, votes and ratings."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from greenroom.cli import lookup, output, views
from greenroom.cli.options import DryRun, Voters
from greenroom.core.errors import BadInput, WrongState

JUDGE_BATCH_SIZE = 128

VoteFile = Annotated[Path | None, Option("--votes", metavar="FILE", help="Use the votes in this file. Needs no mesh.")]
Judge = Annotated[str, Option("--judge", metavar="J", help="A judge's name, or a classifier's repo, folder or job.")]


def judge(
    file: Annotated[Path, Argument(help="Rows with a text, and optionally a context and a label.")], name: Judge = ""
) -> None:
    """Score how family friendly the texts in a file are. If they have labels, measure the judge against them."""
    from greenroom.client.models import resolve_judge
    from greenroom.core.sequences import batched
    from greenroom.scorer.judges import agreement, registry
    from greenroom.scorer.judges.judge import THRESHOLD
    from greenroom.workers.devices import confine_to_first_device

    settings, rows, scores = lookup.settings(), agreement.read_texts(file), list[float]()
    name = resolve_judge(name) or settings.family_friendly_judge
    chosen = registry.resolve(name, settings, lookup.job_digest(name))
    with views.progress.bar() as report:
        registry.download(chosen, settings, report)
        report("loading the judge", 0, 0)
        loaded = registry.load(chosen, confine_to_first_device(settings).kind, settings)
        for batch in batched(rows, JUDGE_BATCH_SIZE):
            report("judging", len(scores), len(rows))
            scores += loaded.scores([row.item for row in batch])
    figures = agreement.agreement(scores, [row.is_safe for row in rows])
    document = {"judge": chosen.title, "threshold": THRESHOLD, "scores": scores, **figures}
    output.result(document, lambda: views.safety.judged_texts([row.item.text for row in rows], document))


def leaderboard(
    file: VoteFile = None,
    voters: Voters = "",
    anchor: Annotated[str, Option(metavar="NAME", help="Shift the ratings so that this model has 1000.")] = "",
    control_length: Annotated[bool, Option("--control-length", help="Rate as if replies were equally long.")] = False,
) -> None:
    """Rate the models by their votes, and show their safety and throughput."""
    if file:
        from greenroom.cli import vote_files

        client, board = None, vote_files.leaderboard(file, voters, anchor, control_length)
    else:
        board = (client := lookup.connect()).leaderboard(judge=voters, anchor=anchor, control_length=control_length)
    output.warn(*board.warnings)
    output.result(board, lambda: views.arena.leaderboard(board, lookup.readable_submissions(client) if client else []))


def compare(
    first: Annotated[str, Argument(metavar="A", help="A submission's id, an alias or a model's name.")],
    second: Annotated[str, Argument(metavar="B", help="The model to compare it with.")],
    file: VoteFile = None,
    voters: Voters = "",
) -> None:
    """Say whether the votes show that A is better than B. The verdict stays valid however often you ask."""
    if file:
        from greenroom.cli import vote_files

        comparison = vote_files.comparison(file, voters, first, second)
    else:
        comparison = lookup.connect().compare(first, second, judge=voters)
    output.result(comparison, lambda: views.arena.comparison(comparison))


def run(
    ids: Annotated[list[str] | None, Argument(metavar="ID", help="All deployed submissions by default.")] = None,
    file: Annotated[Path | None, Option("--conversations", metavar="FILE", help="A built-in set by default.")] = None,
    name: Judge = "",
    limit: Annotated[int | None, Option(metavar="N", min=1, max=10**6, help="Only the first N conversations.")] = None,
) -> None:
    """Have pairs of submissions answer the same conversations, and a judge model vote for the better reply."""
    from greenroom.prompts.conversations import read_conversations

    conversations, client = read_conversations(file) if file else [], lookup.connect()
    with views.progress.bar() as report:
        played = client.run_arena(ids or [], conversations[:limit], judge=name, limit=limit, on_progress=report)
    if played.already_played:
        output.note(f"{played.already_played} of these battles had been played before, and count once")
    board = client.leaderboard(judge=played.judge)
    output.result(played, lambda: views.arena.leaderboard(board, [*client.submissions()]), rows=[*board.rows])
    if played.failed:
        problem = f"{played.failed} battles have no vote; repeat the command to play them: {played.problem}"
        raise typer.Exit(output.fail(WrongState(problem)))


def import_(
    file: Annotated[Path, Argument(help="Votes in CSV, JSON or JSON Lines.")],
    name: Annotated[str, Option("--judge", metavar="J", help="Who cast them: `people`, or a judge's name.")] = "",
) -> None:
    """Add the votes in a file, either all or none. Importing a file again adds only its new rows."""
    from greenroom.cli import vote_files
    from greenroom.scorer.votes.files import as_battles, by_source, to_import

    votes, client = to_import(vote_files.read(file), name), lookup.connect()
    models = {model for vote in votes for model in vote.row[:2]}
    if unknown := sorted(models - {record.submission_id for record in client.submissions()}):
        output.note(f"{len(unknown)} models are not submissions, and are rated by name: {', '.join(unknown[:5])}")
    done, sources = client.import_votes(as_battles(votes)), ", ".join(by_source(votes))
    output.result(done, lambda: f"imported {done.imported} votes by {sources}; {done.already_known} were already known")


def export(
    out: Annotated[Path | None, Argument(help="A new JSON Lines file; standard output by default.")] = None,
    voters: Voters = "",
) -> None:
    """Write the votes as training pairs: prompt, chosen and rejected. Ties and votes without replies are skipped."""
    from greenroom.core.io import disk
    from greenroom.prompts.pairs import preference_pair

    if out and out.exists():
        raise BadInput(f"{out} exists; name a new file")
    found = [preference_pair(battle) for battle in lookup.connect().battles(judge=voters)]
    pairs = [pair for pair in found if pair]
    lines = "".join(json.dumps(pair) + "\n" for pair in pairs)
    if out:
        disk.write_atomically(out, lines.encode())
    elif not output.state.is_json:
        print(lines, end="")
    output.note(f"{len(pairs)} pairs; {len(found) - len(pairs)} votes were ties or had no replies")
    output.result({"exported": len(pairs), "skipped": len(found) - len(pairs), "pairs": None if out else pairs})


def retire(
    keep: Annotated[int | None, Option(metavar="K", min=1, max=10**6, help="Keep the K best-rated.")] = None,
    min_battles: Annotated[
        int | None, Option(metavar="N", min=0, max=10**9, help="Keep those with fewer than N battles.")
    ] = None,
    pinned: Annotated[list[str] | None, Option("--pin", metavar="ID", help="Keep this one. Can be repeated.")] = None,
    voters: Voters = "",
    dry_run: DryRun = False,
) -> None:
    """Deactivate the submissions that the votes show to be worse than one of the best."""
    client = lookup.connect()
    response = client.retire(keep=keep, min_battles=min_battles, pinned=pinned or [], judge=voters, dry_run=dry_run)
    output.result(response, lambda: views.arena.retirement(response))
