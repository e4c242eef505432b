"""Commands on submissions. Those that take any id hand a job's to `job_commands`."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from greenroom.cli import job_commands, output
from greenroom.cli.options import (
    AnyId,
    Changes,
    Check,
    Id,
    Model,
    NoWait,
    OptionalAnyId,
    OptionalId,
    Profile,
    SpecFile,
    chosen,
    chosen_of_any,
    connect,
    jobs_of,
    preflight_faults,
    spec_document,
)
from greenroom.cli.output import Json
from greenroom.core.errors import WrongState
from greenroom.core.names import is_job

if TYPE_CHECKING:
    from greenroom.client import Client
    from greenroom.v1.submission_pb2 import Event, Stage, Submission

Again = Annotated[bool, typer.Option("--again", help="Run its stage once more.")]
RequestId = Annotated[str | None, typer.Option(help="Repeats with the same id make one submission.")]


def submit(
    model: Model,
    file: SpecFile = None,
    profile: Profile = None,
    changes: Changes = None,
    no_wait: NoWait = False,
    check: Check = False,
    request_id: RequestId = None,
    json: Json = False,
) -> None:
    """Quantize, store, deploy and stress-check a model."""
    from greenroom.cli import live
    from greenroom.core.documents import to_document

    with preflight_faults():
        spec = spec_document(file, changes, profile)
        client = connect()
        _announce_devices(client)
        with live.bar() as report:
            record = client.submit(model, spec, wait=False, check=check, request_id=request_id, on_upload=report)
    if check:
        unrecorded = dict.fromkeys(("name", "submission_id", "model_name", "display_name", "trace_id"))
        model_facts = (
            f"{record.model_architecture}, {record.model_size} parameters, revision {record.model_revision[:12]}"
        )
        output.result(to_document(record) | unrecorded, lambda: f"preflight found no faults: {model_facts}")
    else:
        _finish(client, record, follow=not no_wait)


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
        spec = spec_document(file, changes, profile)
        client = connect()
        record = client.resubmit(submission_id, spec, wait=False, request_id=request_id)
    _finish(client, record, follow=not no_wait)


def show(
    name: OptionalAnyId = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until nothing of it is running.")] = False,
    json: Json = False,
) -> None:
    """Show a submission's or a job's record."""
    client = connect()
    if is_job(name := chosen_of_any(client, name)):
        job = client.job(name)
        is_busy = job.status in (job.STATUS_QUEUED, job.STATUS_RUNNING)
        if wait:
            job_commands.finish(client, name, follow=is_busy)
        else:
            job_commands.show(job)
        return
    record = client.get(name)
    if wait and any(stage.status in (stage.STATUS_PENDING, stage.STATUS_RUNNING) for stage in record.stages):
        from greenroom.cli import live

        record = live.follow(client, record.submission_id, 0, until=lambda _: False)
    if wait:
        _finish(client, record, follow=False)
    else:
        _print(record)


def blend(
    submission_ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Two or more submissions.")],
    name: Annotated[str, typer.Option(help="Its model_name.")] = "",
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Submit a blend, which has each turn answered by one of several submissions at random."""
    client = connect()
    _finish(client, client.blend(submission_ids, model_name=name, wait=False), follow=not no_wait)


def profile(submission_id: OptionalId = None, again: Again = False, json: Json = False) -> None:
    """Draw a submission's latency curve, waiting for it or measuring it if need be."""
    from greenroom.cli import curve

    client = connect()
    record = _measured(client, submission_id, "profile", client.profile, again)
    keys = ("latencies", "throughput_3p7s", "latency_budget_seconds", "gpu_counts")
    output.result(_part(record, *keys), lambda: curve.curve(record))


def safety(submission_id: OptionalId = None, again: Again = False, json: Json = False) -> None:
    """Show a submission's family-friendly score and its worst replies, waiting for them if need be."""
    from greenroom.cli import arena_views

    client = connect()
    record = _measured(client, submission_id, "family_friendly", client.score, again)
    keys = ("family_friendly_score", "family_friendly_standard_error", "family_friendly")
    output.result(_part(record, *keys), lambda: arena_views.safety(record.family_friendly))


def ls(json: Json = False) -> None:
    """List the submissions and the jobs, newest first."""
    from rich.console import Group

    from greenroom.cli import job_views, views
    from greenroom.core.documents import to_document

    client = connect()
    records, jobs = list(client.submissions()), jobs_of(client)
    lists = {"submissions": records, "jobs": jobs, "panels": []}
    document = {key: [*map(to_document, items)] for key, items in lists.items() if json}  # type: ignore[call-overload]
    output.result(document, lambda: Group(views.submissions(records), *(["", job_views.jobs(jobs)] if jobs else [])))


def logs(
    name: OptionalAnyId = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until its work has ended.")] = False,
    json: Json = False,
) -> None:
    """Print a submission's or a job's log."""
    from greenroom.cli import views
    from greenroom.core.documents import to_document

    client = connect()
    if is_job(name := chosen_of_any(client, name)):
        events: Iterator[Event] = (
            event for update in client.watch_job(name, once=not follow) for event in update.events
        )
    else:
        events = (e for update in client.watch(name) for e in update.events) if follow else client.events(name)
    lines = []
    for event in events:
        lines.append(to_document(event))
        if follow or not json:
            output.console(stderr=json).print(views.event(event, staged=not is_job(name)), soft_wrap=True)
    output.result({"lines": lines})


def trace(name: OptionalAnyId = None, json: Json = False) -> None:
    """Draw a submission's or a job's trace."""
    from greenroom.cli.waterfall import waterfall
    from greenroom.core.documents import to_document

    client = connect()
    found = client.trace(chosen_of_any(client, name))
    output.result(to_document(found), lambda: waterfall(found))


def retry(name: AnyId, no_wait: NoWait = False, json: Json = False) -> None:
    """Run a failed submission, or a stopped job, on from its last finished work."""
    client = connect()
    seen = len(list(client.job_events(name) if is_job(name) else client.events(name)))
    if is_job(name):
        job_commands.finish(client, client.retry_job(name, wait=False).job_id, follow=not no_wait, after_event=seen)
    else:
        _finish(client, client.retry(name, wait=False), follow=not no_wait, after_event=seen)


def cancel(name: AnyId, json: Json = False) -> None:
    """Stop a pending submission, or a job."""
    if is_job(name):
        job_commands.show(connect().cancel_job(name))
    else:
        _print(connect().cancel(name))


def deactivate(submission_id: Id, json: Json = False) -> None:
    """Take a submission out of service, and keep its artifact."""
    _print(connect().deactivate(submission_id))


def redeploy(submission_id: Id, no_wait: NoWait = False, json: Json = False) -> None:
    """Deploy and stress-check an inactive submission again."""
    client = connect()
    seen = len(list(client.events(submission_id)))
    _finish(client, client.redeploy(submission_id, wait=False), follow=not no_wait, after_event=seen)


def teardown(name: AnyId, json: Json = False) -> None:
    """Remove a submission's deployment and artifact, or a job's files, unless others use them."""
    if is_job(name):
        job_commands.show(connect().teardown_job(name))
    else:
        _print(connect().teardown(name))


def _measured(
    client: "Client", submission_id: str | None, name: str, start: Callable[..., object], again: bool
) -> "Submission":
    """The record, once a background stage is done."""
    from greenroom.cli import live

    def stage_of(record: "Submission") -> "Stage | None":
        return next((stage for stage in record.stages if stage.name == name), None)

    def has_ended(record: "Submission") -> bool:
        return (stage := stage_of(record)) is not None and stage.status in (stage.STATUS_DONE, stage.STATUS_FAILED)

    record = client.wait(chosen(client, submission_id))
    if again or not (stage := stage_of(record)) or stage.status != stage.STATUS_DONE:
        seen = len(list(client.events(record.submission_id)))
        start(record.submission_id, wait=False)
        record = live.follow(client, record.submission_id, seen, until=has_ended)
    if (stage := stage_of(record)) and stage.HasField("error"):
        raise typer.Exit(output.fail(WrongState(stage.error), stage=name))
    return record


def _part(record: "Submission", *keys: str) -> dict[str, object]:
    from greenroom.core.documents import to_document

    return {key: value for key, value in to_document(record).items() if key in ("submission_id", *keys)}


def _announce_devices(client: "Client") -> None:
    mesh = client.status()
    output.note("device: " + ", ".join(f"{device.name} ({device.description})" for device in mesh.devices))
    for warning in mesh.warnings:
        output.note(f"warning: {warning}", "yellow")


def _finish(client: "Client", record: "Submission", follow: bool, after_event: int = 0) -> None:
    from greenroom.cli import live

    if follow:
        record = live.follow(client, record.submission_id, after_event)
    _print(record)
    if record.status == record.STATUS_FAILED:
        raise typer.Exit(2 if record.error.stage == "preflight" and record.error.faults else 1)


def _print(record: "Submission") -> None:
    from greenroom.cli import views
    from greenroom.core.documents import to_document

    output.result(to_document(record), lambda: views.submission(record))


PANEL = "Submissions"
COMMANDS = (
    submit,
    resubmit,
    blend,
    show,
    safety,
    profile,
    ls,
    logs,
    trace,
    retry,
    cancel,
    deactivate,
    redeploy,
    teardown,
)
