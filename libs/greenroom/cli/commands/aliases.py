"""Commands on aliases and their challengers."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from greenroom.cli import lookup, options, output, views
from greenroom.cli.options import Id, SpecFile, TrainChanges, Voters

Name = Annotated[str, Argument(metavar="NAME", help="The alias, such as production.")]


def challenge(
    incumbent: Id,
    method: Annotated[str | None, Option(metavar="M", help="dpo (the default), ipo, simpo, sft or reward.")] = None,
    model: Annotated[str, Option("--model", metavar="MODEL", help="The model to train; that of ID by default.")] = "",
    file: SpecFile = None,
    changes: TrainChanges = None,
    votes_of: Annotated[str, Option(metavar="J", help="The judge whose votes to train on; people's by default.")] = "",
    judge: Annotated[str, Option(metavar="J", help="Have this judge decide now, instead of people later.")] = "",
    conversations: Annotated[Path | None, Option(metavar="FILE", help="For the judge; built in by default.")] = None,
) -> None:
    """Train a rival to a submission on the votes so far. If the rival wins, it takes over the submission's alias."""
    from greenroom.prompts.conversations import read_conversations
    from greenroom.v1.job_pb2 import TrainSpec

    with options.preflight_faults():
        spec = options.read_spec(file, changes, TrainSpec, method=method)
        prompts, client = read_conversations(conversations) if conversations else [], lookup.connect()
        with views.progress.bar() as report:
            result = client.challenge(
                incumbent, spec, model=model, votes_of=votes_of, judge=judge, conversations=prompts, on_progress=report
            )
    output.result(result, lambda: views.aliases.challenge(result))


def create(name: Name, submission_id: Id) -> None:
    """Give a deployed submission a name, which works wherever its id does."""
    output.result(alias := lookup.connect().create_alias(name, submission_id), lambda: views.aliases.aliases([alias]))


def ls() -> None:
    """List the aliases."""
    aliases = lookup.connect().aliases()
    output.result({"aliases": aliases}, lambda: views.aliases.aliases(aliases))


def promote(
    name: Name,
    submission_id: Id,
    judge: Voters = "",
    override: Annotated[
        bool, Option("--override", help="Admins only: ignore a regression that an evaluation found.")
    ] = False,
) -> None:
    """Move an alias to a submission that beats its current one and is safe enough. Otherwise exit with 1."""
    promotion = lookup.connect().promote(name, submission_id, judge=judge, override=override)
    output.result(promotion, lambda: views.aliases.promotion(promotion))
    raise typer.Exit(int(not promotion.promoted))


def rollback(name: Name) -> None:
    """Move an alias back to its previous submission."""
    output.result(alias := lookup.connect().roll_back(name), lambda: views.aliases.aliases([alias]))


def rm(name: Name) -> None:
    """Remove an alias. Its submissions stay."""
    lookup.connect().delete_alias(name)
    output.result({"alias_id": name}, lambda: f"removed {name}")
