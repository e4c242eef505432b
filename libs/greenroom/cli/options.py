"""Arguments that several commands share."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from greenroom.cli import output
from greenroom.cli.completion import any_ids, submission_ids
from greenroom.core.errors import BadInput, Unavailable
from greenroom.core.names import is_job

if TYPE_CHECKING:
    from google.protobuf.message import Message
    from google.protobuf.timestamp_pb2 import Timestamp

    from greenroom.client import Client
    from greenroom.v1.job_pb2 import Job
    from greenroom.v1.panel_pb2 import Panel

T = TypeVar("T")

Model = Annotated[
    str, typer.Argument(help="A Hugging Face repo (@revision optional), a folder, an s3:// URI or a job's id.")
]
Id = Annotated[str, typer.Argument(metavar="ID", help="A submission's id, or an alias.", autocompletion=submission_ids)]
OptionalId = Annotated[
    str | None,
    typer.Argument(metavar="[ID]", help="A submission's id; the latest by default.", autocompletion=submission_ids),
]
AnyId = Annotated[
    str, typer.Argument(metavar="ID", help="A submission's, a job's or a panel's id.", autocompletion=any_ids)
]
OptionalAnyId = Annotated[
    str | None,
    typer.Argument(
        metavar="[ID]", help="A submission's, a job's or a panel's id; the latest by default.", autocompletion=any_ids
    ),
]
SpecFile = Annotated[Path | None, typer.Option("--file", "-f", metavar="SPEC", help="A spec, in YAML or JSON.")]
Changes = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Such as generation_params.best_of=4.")
]
Profile = Annotated[
    str | None, typer.Option(metavar="P", help="int8 (the default), fp8, int4, int4-gptq, none or auto.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would happen.")]
Check = Annotated[bool, typer.Option("--check", help="Run the preflight alone.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return at once; the work goes on.")]


def connect() -> "Client":
    from greenroom.client import Client

    return Client()


def chosen(client: "Client", submission_id: str | None) -> str:
    return client.latest().submission_id if submission_id is None else submission_id


def chosen_of_any(client: "Client", name: str | None) -> str:
    if name is not None:
        return name
    times = {record.submission_id: record.create_time for record in itertools.islice(client.submissions(1), 1)}
    times |= {job.job_id: job.request_time for job in jobs_of(client, 1)}
    times |= {panel.panel_id: panel.request_time for panel in panels_of(client, 1)}
    return newest(times) or client.latest().submission_id


def newest(times: "dict[str, Timestamp]") -> str:
    return max(times, key=lambda key: times[key].ToNanoseconds(), default="")


def jobs_of(client: "Client", most: int | None = None) -> "list[Job]":
    return _from_trainer(client.jobs(most or 0), most)


def panels_of(client: "Client", most: int | None = None) -> "list[Panel]":
    return _from_trainer(client.panels(most or 0), most)


def _from_trainer(items: Iterator[T], most: int | None) -> list[T]:
    """A mesh of separate services may run without it."""
    try:
        return [*itertools.islice(items, most)]
    except Unavailable:
        return []


def stored(name: str) -> str:
    """The digest of a job's result, for a command that reads it from the store; nothing for any other name."""
    if not is_job(name):
        return ""
    from greenroom.rpc.jobs import output_of

    return output_of(connect().job(name, brief=True))


@contextlib.contextmanager
def preflight_faults() -> Iterator[None]:
    """A refused spec reads like a failed preflight, which is what it is to the user."""
    try:
        yield
    except BadInput as error:
        raise typer.Exit(output.fail(error, stage="preflight")) from None


def spec_document(
    file: Path | None, changes: list[str] | None, kind: "type[Message] | None" = None, **flags: str | None
) -> dict[str, Any]:
    """A spec's file with its `--set` changes, and then those flags that were given. It is a submission's by default."""
    from greenroom.client.specs import with_changes
    from greenroom.core.io.parsing import read_document
    from greenroom.v1.submission_pb2 import Spec

    assignments = [*(changes or []), *(f"{key}={value}" for key, value in flags.items() if value)]
    return with_changes(read_document(file) if file else None, assignments, kind or Spec)
