"""The `greenroom` command: its subcommands, and how errors and exit codes reach the user."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from greenroom.cli import output
from greenroom.cli.commands import aliases, arena, home, jobs, mesh, models, panels, records, submissions, tokens
from greenroom.core import VERSION
from greenroom.core.errors import BadInput, explain

app = typer.Typer(
    help="Takes a chat model from checkpoint to verdict.", no_args_is_help=True, pretty_exceptions_enable=False
)
for group in (
    submissions,
    records,
    models,
    arena,
    aliases,
    jobs,
    mesh,
):
    for command in group.COMMANDS:
        app.command(rich_help_panel=group.PANEL)(command)
for group in (arena, aliases, panels, tokens, home):
    for name, subcommands in group.GROUPS.items():
        app.add_typer(subcommands, name=name, rich_help_panel=group.PANEL)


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
    gc.set_threshold(50_000)  # imports make many objects and little garbage
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # we only fork to exec
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows would take only its code page
            stream.reconfigure(encoding="utf-8", errors="replace")
    try:
        for argument in sys.argv:
            if argument != argument.encode(errors="replace").decode():
                raise BadInput(f"the argument {argument!a} is not valid UTF-8")
        app(prog_name="greenroom")
    except SystemExit as end:
        if end.code == 2 and "--json" in sys.argv and not output.has_printed():  # Typer has explained the usage
            output.print_error_document(BadInput("bad arguments; see --help"))
        raise
    except Exception as cause:
        if os.getenv("GREENROOM_DEBUG"):
            raise
        sys.exit(output.fail(explain(cause)))
    finally:
        if "triton" not in sys.modules:  # which would report its objects as leaked
            gc.freeze()  # spares the exit a walk over all of them
