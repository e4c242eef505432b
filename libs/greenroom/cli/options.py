"""Arguments and options that several commands share, and reading a spec from them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from greenroom.cli import output
from greenroom.cli.completion import any_ids, submission_ids
from greenroom.core.errors import BadInput

if TYPE_CHECKING:
    from google.protobuf.message import Message

MODEL_HELP = "A Hugging Face repo (@revision optional), a folder, an s3:// URI or a job's id."
ID_HELP, ANY_ID_HELP = "A submission's id, or an alias.", "The id of a submission, an evaluation, a job or a panel."
LATEST, LATEST_DEPLOYED = " The latest by default.", " The latest that is deployed by default."


def set_option(example: str) -> Any:
    return Option("--set", metavar="KEY=VALUE", help=f"Change one setting, such as {example}. Can be repeated.")


Model = Annotated[str, Argument(help=MODEL_HELP)]
Id = Annotated[str, Argument(metavar="ID", help=ID_HELP, autocompletion=submission_ids)]
OptionalId = Annotated[
    str | None, Argument(metavar="ID", help=ID_HELP + LATEST_DEPLOYED, autocompletion=submission_ids)
]
AnyId = Annotated[str, Argument(metavar="ID", help=ANY_ID_HELP, autocompletion=any_ids)]
OptionalAnyId = Annotated[str | None, Argument(metavar="ID", help=ANY_ID_HELP + LATEST, autocompletion=any_ids)]
SpecFile = Annotated[Path | None, Option("--file", "-f", metavar="SPEC", help="A file of settings, in YAML or JSON.")]
Changes = Annotated[list[str] | None, set_option("generation_params.best_of=4")]
TrainChanges = Annotated[list[str] | None, set_option("learning_rate=1e-4")]
Profile = Annotated[
    str | None, Option(metavar="P", help="How to quantize: int8 (the default), fp8, int4, int4-gptq, none or auto.")
]
Voters = Annotated[str, Option("--judge", metavar="J", help="Whose votes count: `people`, or a judge's name.")]
ReportFile = Annotated[
    Path | None, Option("--report", metavar="FILE.html", help="Write the evaluation's plots and transcripts as a page.")
]
JUnitFile = Annotated[Path | None, Option("--junit", metavar="FILE.xml", help="Write its checks as JUnit XML, for CI.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only say what would happen.")]
Check = Annotated[bool, Option("--check", help="Only check the input, and start nothing.")]
NoWait = Annotated[bool, Option("--no-wait", help="Return at once, while the work continues in the background.")]


@contextlib.contextmanager
def preflight_faults() -> Iterator[None]:
    """Reports bad input as a failure of the preflight stage, whether the client or the server finds it."""
    try:
        yield
    except BadInput as error:
        raise typer.Exit(output.fail(error, stage="preflight")) from None


def read_spec(
    file: Path | None, changes: list[str] | None, kind: "type[Message] | None" = None, **flags: str | None
) -> dict[str, Any]:
    """Reads a spec's file, then applies `--set`, then the flags that were given. By default it is a submission's."""
    from greenroom.client.specs import with_changes
    from greenroom.core.io.parsing import read_document
    from greenroom.v1.submission_pb2 import Spec

    assignments = [*(changes or []), *(f"{key}={value}" for key, value in flags.items() if value)]
    return with_changes(read_document(file) if file else None, assignments, kind or Spec)
