"""The `greenroom` command: the list of its subcommands, and how errors and exit codes reach the user."""

import functools
import gc
import inspect
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from greenroom.cli import output
from greenroom.cli.commands import (
    aliases,
    arena,
    evaluations,
    home,
    jobs,
    mesh,
    models,
    panels,
    records,
    submissions,
    tokens,
)
from greenroom.core import VERSION
from greenroom.core.errors import BadInput, as_greenroom_error

HELP = """Takes a chat model from checkpoint to verdict: trains it, deploys it, and rates it against others.

Begin with `greenroom submit MODEL`. That starts Greenroom's services, together called the mesh, in the background. \
They keep their data in one folder, the home, which GREENROOM_HOME can name. `greenroom down` stops them."""

SUBMISSIONS = "Submissions (versions of a model, each with its settings)"
RECORDS = "Submissions, evaluations, jobs (training runs) and panels (groups of runs)"
MODELS, VERDICTS, TRAINING, MESH = "Using a model", "Comparing models", "Training", "Running Greenroom"

app = typer.Typer(help=HELP, no_args_is_help=True, pretty_exceptions_enable=False)


def _add(parent: typer.Typer, section: str | None, *commands: Callable[..., None]) -> None:
    """Registers commands, each with a --json flag. A function `import_` becomes the command `import`."""
    for command in commands:
        parent.command(command.__name__.rstrip("_"), rich_help_panel=section)(_with_json_flag(command))


def _add_group(name: str, section: str, summary: str, *commands: Callable[..., None]) -> None:
    app.add_typer(group := typer.Typer(help=summary, no_args_is_help=True), name=name, rich_help_panel=section)
    _add(group, None, *commands)


def _with_json_flag(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(json: bool, **arguments: Any) -> None:  # the flag's callback has told `output`
        command(**arguments)

    flag = inspect.Parameter("json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=output.Json)
    signature = inspect.Signature([*inspect.signature(command).parameters.values(), flag])
    vars(run)["__signature__"] = signature
    return run


_add(app, SUBMISSIONS, submissions.submit, submissions.resubmit, submissions.blend, submissions.safety)
_add(app, SUBMISSIONS, submissions.profile, submissions.deactivate, submissions.redeploy)
_add(app, RECORDS, records.show, records.ls, records.logs, records.trace)
_add(app, RECORDS, records.retry, records.cancel, records.teardown)
_add(app, MODELS, models.chat, models.render, models.quantize)
_add(app, VERDICTS, evaluations.eval_, arena.leaderboard, arena.compare, arena.retire, arena.judge, aliases.challenge)
_add(app, TRAINING, jobs.train, jobs.merge, jobs.queue, jobs.plot, jobs.export, jobs.worker)
_add(app, MESH, mesh.up, mesh.down, mesh.status, mesh.gc, mesh.doctor, mesh.move, mesh.serve)
_add_group("arena", VERDICTS, "Play battles, in which two models answer the same conversation.", arena.run)
_add_group("votes", VERDICTS, "Import votes, or export them as training data.", arena.import_, arena.export)
ALIAS_COMMANDS = (aliases.create, aliases.ls, aliases.promote, aliases.rollback, aliases.rm)
_add_group("alias", VERDICTS, "Give a submission a stable name, such as production.", *ALIAS_COMMANDS)
_add_group("panel", TRAINING, "Train one model in several ways, and compare the results.", panels.run, panels.submit)
_add_group("token", MESH, "Manage API tokens, on a mesh with an admin token.", tokens.create, tokens.ls, tokens.revoke)
_add_group("home", MESH, "Change the home's access rule, or the location of its data.", home.open_, home.set_)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"greenroom {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
    json: output.Json = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(50_000)  # imports create many objects and little garbage
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # every fork is followed by exec
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # on Windows, a pipe defaults to the local code page
            stream.reconfigure(encoding="utf-8", errors="replace")
    try:
        for argument in sys.argv:
            if argument != argument.encode(errors="replace").decode():
                raise BadInput(f"the argument {argument!a} is not valid UTF-8")
        app(prog_name="greenroom")
    except SystemExit as end:
        if end.code == 2 and "--json" in sys.argv and not output.state.has_printed:  # a usage error
            output.print_error_document(BadInput("bad arguments; see --help"))
        raise
    except Exception as cause:
        if os.getenv("GREENROOM_DEBUG"):
            raise
        sys.exit(output.fail(as_greenroom_error(cause)))
    finally:
        if "triton" not in sys.modules:  # Triton would report frozen objects as leaks
            gc.freeze()  # skips the garbage collection at exit
