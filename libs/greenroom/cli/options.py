"""Arguments that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from greenroom.client import Client

Model = Annotated[str, typer.Argument(help="A Hugging Face repo (@revision optional), a folder or an s3:// URI.")]
Id = Annotated[str, typer.Argument(metavar="ID", help="A submission's id.")]
OptionalId = Annotated[str | None, typer.Argument(metavar="[ID]", help="A submission's id; the latest by default.")]
SpecFile = Annotated[Path | None, typer.Option("--file", "-f", metavar="SPEC", help="A spec, in YAML or JSON.")]
Changes = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Such as generation_params.best_of=4.")
]
Profile = Annotated[
    str | None, typer.Option(metavar="P", help="int8 (the default), fp8, int4, int4-gptq, none or auto.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would happen.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return at once; the work goes on.")]


def connect() -> "Client":
    from greenroom.client import Client

    return Client()


def chosen(client: "Client", submission_id: str | None) -> str:
    return client.latest().submission_id if submission_id is None else submission_id


def spec_document(file: Path | None, changes: list[str] | None, profile: str | None = None) -> dict[str, Any]:
    from greenroom.client.specs import with_changes
    from greenroom.core.documents import read_document

    return with_changes(
        read_document(file) if file else None, [*(changes or []), *([f"profile={profile}"] if profile else [])]
    )
