"""Commands on aliases and their challengers."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from greenroom.cli import output
from greenroom.cli.options import Changes, Id, SpecFile, connect, preflight_faults, spec_document
from greenroom.cli.output import Json

if TYPE_CHECKING:
    from rich.console import RenderableType

    from greenroom.v1.alias_pb2 import Alias, Promotion

Name = Annotated[str, typer.Argument(metavar="NAME", help="Such as production.")]

alias = typer.Typer(help="Names that stand for a submission, and move only to a better one.", no_args_is_help=True)


def challenge(
    incumbent: Id,
    method: Annotated[
        str | None, typer.Option(metavar="M", help="dpo (the default), ipo, simpo, sft or reward.")
    ] = None,
    model: Annotated[
        str, typer.Option("--model", metavar="MODEL", help="What to train; the incumbent's by default.")
    ] = "",
    file: SpecFile = None,
    changes: Changes = None,
    votes_of: Annotated[str, typer.Option(metavar="J", help="Whose votes to learn from, if not people's.")] = "",
    judge: Annotated[
        str, typer.Option("--judge", metavar="J", help="Let this judge decide now, and not people later.")
    ] = "",
    conversations: Annotated[Path | None, typer.Option(metavar="FILE", help="For the judge; ours by default.")] = None,
    json: Json = False,
) -> None:
    """Train on the arena's votes, submit the result, and let it fight an incumbent for its alias."""
    from rich.console import Group

    from greenroom.cli.views import arena_views, progress
    from greenroom.core.io.proto_json import to_document
    from greenroom.core.names import SHORT_ID
    from greenroom.prompts.conversations import read_conversations
    from greenroom.v1.job_pb2 import TrainSpec

    def view() -> Group:
        made = f"job {done.job.job_id[:SHORT_ID]} learned from {done.job.data.rows} pairs"
        parts = [
            f"{made}, and is served as {done.submission.submission_id}",
            "",
            arena_views.comparison(done.comparison),
        ]
        return Group(*parts, "", _outcome(done.promotion)) if done.HasField("promotion") else Group(*parts)

    with preflight_faults():
        spec = spec_document(file, changes, TrainSpec, method=method)
        talks, client = read_conversations(conversations) if conversations else [], connect()
        with progress.bar() as report:
            done = client.challenge(
                incumbent, spec, model=model, votes_of=votes_of, judge=judge, conversations=talks, on_progress=report
            )
    output.result(to_document(done), view)


@alias.command()
def create(name: Name, submission_id: Id, json: Json = False) -> None:
    """Give a deployed submission a name, which works wherever an id does."""
    _show(connect().create_alias(name, submission_id))


@alias.command()
def ls(json: Json = False) -> None:
    """List the aliases."""
    from greenroom.core.io.proto_json import to_document

    found = connect().aliases()
    none = "no aliases yet; make one with `greenroom alias create NAME ID`"
    output.result({"aliases": [*map(to_document, found)]}, lambda: _table(found) if found else none)


@alias.command()
def promote(
    name: Name,
    submission_id: Id,
    judge: Annotated[str, typer.Option("--judge", metavar="J", help="Whose votes count, if not people's.")] = "",
    json: Json = False,
) -> None:
    """Move an alias, if the submission is better than its holder and safe enough. Exits with 1 if not."""
    from greenroom.core.io.proto_json import to_document

    done = connect().promote(name, submission_id, judge=judge)
    output.result(to_document(done), lambda: _outcome(done))
    raise typer.Exit(int(not done.promoted))


@alias.command()
def rollback(name: Name, json: Json = False) -> None:
    """Move an alias back to its previous holder."""
    _show(connect().roll_back(name))


@alias.command()
def rm(name: Name, json: Json = False) -> None:
    """Remove an alias, and none of its submissions."""
    connect().delete_alias(name)
    output.result({"alias_id": name}, lambda: output.harmless(f"removed {name}"))


def _show(found: "Alias") -> None:
    from greenroom.core.io.proto_json import to_document

    output.result(to_document(found), lambda: _table([found]))


def _outcome(done: "Promotion") -> str:
    name, holder = done.alias.alias_id, done.alias.submission_id
    is_waiting = any(own.submission_id == done.comparison.first for own in done.alias.challengers)
    may_yet = is_waiting and done.comparison.verdict != "worse"
    later = ". It moves by itself once the challenger qualifies" if may_yet else ""
    return output.harmless(f"{name} {'is' if done.promoted else 'stays with'} {holder}; {done.reason}{later}")


def _table(aliases: "Iterable[Alias]") -> "RenderableType":
    from greenroom.cli.views.submission_views import local_time, table

    rows = (
        (
            own.alias_id,
            own.submission_id,
            own.previous[-1] if own.previous else None,
            ", ".join(challenger.submission_id for challenger in own.challengers) or None,
            local_time(own.moves[-1].time, "%Y-%m-%d %H:%M"),
            own.moves[-1].reason,
        )
        for own in aliases
    )
    return table(("alias", "submission", "previous", "challengers", "since", "why"), rows)


PANEL = "Verdicts"
COMMANDS = (challenge,)
GROUPS = {"alias": alias}
