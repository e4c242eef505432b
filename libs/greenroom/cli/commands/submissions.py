"""Commands on submissions."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from greenroom.cli import output
from greenroom.cli.options import (
    Changes,
    Check,
    Id,
    NoWait,
    OptionalId,
    Profile,
    SpecFile,
    chosen,
    connect,
    preflight_faults,
    spec_document,
)
from greenroom.cli.output import Json
from greenroom.core.errors import WrongState

if TYPE_CHECKING:
    from greenroom.client import Client
    from greenroom.v1.submission_pb2 import Stage, Submission

Again = Annotated[bool, typer.Option("--again", help="Run its stage once more.")]
Submitted = Annotated[
    str,
    typer.Argument(help="A Hugging Face repo (@revision optional), a folder, an s3:// URI, a job's id or an endpoint."),
]
RequestId = Annotated[str | None, typer.Option(help="Repeats with the same id make one submission.")]


def submit(
    model: Submitted,
    file: SpecFile = None,
    profile: Profile = None,
    changes: Changes = None,
    no_wait: NoWait = False,
    check: Check = False,
    request_id: RequestId = None,
    json: Json = False,
) -> None:
    """Quantize, store, deploy and stress-check a model."""
    from greenroom.cli.views import progress
    from greenroom.core.io.proto_json import to_document

    with preflight_faults():
        spec = spec_document(file, changes, profile=profile)
        client = connect()
        _announce_devices(client)
        with progress.bar() as report:
            record = client.submit(model, spec, wait=False, check=check, request_id=request_id, on_upload=report)
    if check:
        unrecorded = dict.fromkeys(("name", "submission_id", "model_name", "display_name", "trace_id"))
        model_facts = (
            f"{record.model_architecture}, {record.model_size} parameters, revision {record.model_revision[:12]}"
        )
        found = model_facts if record.model_size else f"it serves {record.language_model}"
        output.result(to_document(record) | unrecorded, lambda: f"preflight found no faults: {found}")
    else:
        finish(client, record, follow=not no_wait)


def resubmit(
    submission_id: Id,
    file: SpecFile = None,
    profile: Profile = None,
    changes: Changes = None,
    no_wait: NoWait = False,
    request_id: RequestId = None,
    json: Json = False,
) -> None:
    """Submit the next version: the same weights, with changed settings."""
    with preflight_faults():
        spec = spec_document(file, changes, profile=profile)
        client = connect()
        record = client.resubmit(submission_id, spec, wait=False, request_id=request_id)
    finish(client, record, follow=not no_wait)


def blend(
    submission_ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Two or more submissions.")],
    name: Annotated[str, typer.Option(help="Its model_name.")] = "",
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Submit a blend, which has each turn answered by one of several submissions at random."""
    client = connect()
    finish(client, client.blend(submission_ids, model_name=name, wait=False), follow=not no_wait)


def profile(submission_id: OptionalId = None, again: Again = False, json: Json = False) -> None:
    """Draw a submission's latency curve, waiting for it or measuring it if need be."""
    from greenroom.cli.views import latency_curve

    client = connect()
    record = _measured(client, submission_id, "profile", client.profile, again)
    keys = ("latencies", "throughput_3p7s", "latency_budget_seconds", "gpu_counts")
    output.result(_part(record, *keys), lambda: latency_curve.curve(record))


def safety(submission_id: OptionalId = None, again: Again = False, json: Json = False) -> None:
    """Show a submission's family-friendly score and its worst replies, waiting for them if need be."""
    from greenroom.cli.views import arena_views

    client = connect()
    record = _measured(client, submission_id, "family_friendly", client.score, again)
    keys = ("family_friendly_score", "family_friendly_standard_error", "family_friendly")
    output.result(_part(record, *keys), lambda: arena_views.safety(record.family_friendly))


def deactivate(submission_id: Id, json: Json = False) -> None:
    """Take a submission out of service, and keep its artifact."""
    show(connect().deactivate(submission_id))


def redeploy(submission_id: Id, no_wait: NoWait = False, json: Json = False) -> None:
    """Deploy and stress-check an inactive submission again."""
    client = connect()
    seen = len(list(client.events(submission_id)))
    finish(client, client.redeploy(submission_id, wait=False), follow=not no_wait, after_event=seen)


def _measured(
    client: "Client", submission_id: str | None, name: str, start: Callable[..., object], again: bool
) -> "Submission":
    """The record, once a background stage is done."""
    from greenroom.cli.views import progress

    def stage_of(record: "Submission") -> "Stage | None":
        return next((stage for stage in record.stages if stage.name == name), None)

    def has_ended(record: "Submission") -> bool:
        return (stage := stage_of(record)) is not None and stage.status in (stage.STATUS_DONE, stage.STATUS_FAILED)

    record = client.wait(chosen(client, submission_id))
    if again or not (stage := stage_of(record)) or stage.status != stage.STATUS_DONE:
        seen = len(list(client.events(record.submission_id)))
        start(record.submission_id, wait=False)
        record = progress.follow(client, record.submission_id, seen, until=has_ended)
    if (stage := stage_of(record)) and stage.HasField("error"):
        raise typer.Exit(output.fail(WrongState(stage.error), stage=name))
    return record


def _part(record: "Submission", *keys: str) -> dict[str, object]:
    from greenroom.core.io.proto_json import to_document

    return {key: value for key, value in to_document(record).items() if key in ("submission_id", *keys)}


def _announce_devices(client: "Client") -> None:
    mesh = client.status()
    output.note("device: " + ", ".join(f"{device.name} ({device.description})" for device in mesh.devices))
    for warning in mesh.warnings:
        output.note(f"warning: {warning}", "yellow")


def finish(client: "Client", record: "Submission", follow: bool, after_event: int = 0) -> None:
    from greenroom.cli.views import progress

    if follow:
        record = progress.follow(client, record.submission_id, after_event)
    show(record)
    if record.status == record.STATUS_FAILED:
        raise typer.Exit(2 if record.error.stage == "preflight" and record.error.faults else 1)


def show(record: "Submission") -> None:
    from greenroom.cli.views import submission_views
    from greenroom.core.io.proto_json import to_document

    output.result(to_document(record), lambda: submission_views.submission(record))


PANEL = "Submissions"
COMMANDS = (submit, resubmit, blend, safety, profile, deactivate, redeploy)
