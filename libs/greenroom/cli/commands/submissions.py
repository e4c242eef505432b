"""Commands that make, measure and redeploy submissions."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from greenroom.cli import lookup, options, output, views
from greenroom.cli.handles import SubmissionHandle
from greenroom.cli.options import Changes, Check, Id, NoWait, OptionalId, Profile, SpecFile
from greenroom.core.errors import WrongState

if TYPE_CHECKING:
    from greenroom.client import Client
    from greenroom.v1.submission_pb2 import Submission

Again = Annotated[bool, Option("--again", help="Measure it again.")]
RequestId = Annotated[str | None, Option(metavar="R", help="Commands with the same R make only one submission.")]


def submit(
    model: Annotated[str, Argument(help=f"{options.MODEL_HELP} Or the URL of an OpenAI-compatible endpoint.")],
    file: SpecFile = None,
    profile: Profile = None,
    changes: Changes = None,
    no_wait: NoWait = False,
    check: Check = False,
    request_id: RequestId = None,
) -> None:
    """Quantize a model, deploy it, and test it with a few requests."""
    with options.preflight_faults():
        spec, client = options.read_spec(file, changes, profile=profile), lookup.connect()
        mesh = client.status()
        output.note("device: " + ", ".join(f"{device.name} ({device.description})" for device in mesh.devices))
        output.warn(*mesh.warnings)
        with views.progress.bar() as report:
            record = client.submit(model, spec, wait=False, check=check, request_id=request_id, on_upload=report)
    if check:
        unassigned = dict.fromkeys(("name", "submission_id", "model_name", "display_name", "trace_id"))
        output.result(record, lambda: f"preflight found no faults: {views.stages.model_facts(record)}", **unassigned)
    else:
        SubmissionHandle(client, record.submission_id).finish(record, follow=not no_wait)


def resubmit(
    submission_id: Id,
    file: SpecFile = None,
    profile: Profile = None,
    changes: Changes = None,
    no_wait: NoWait = False,
    request_id: RequestId = None,
) -> None:
    """Submit the next version: the same weights, with changed settings."""
    with options.preflight_faults():
        spec, client = options.read_spec(file, changes, profile=profile), lookup.connect()
        record = client.resubmit(submission_id, spec, wait=False, request_id=request_id)
    SubmissionHandle(client, record.submission_id).finish(record, follow=not no_wait)


def blend(
    submission_ids: Annotated[list[str], Argument(metavar="ID", help="Two or more submissions.")],
    name: Annotated[str, Option(metavar="N", help="A name for the blend.")] = "",
    no_wait: NoWait = False,
) -> None:
    """Submit a blend, in which one of several submissions, picked at random, answers each turn."""
    record = (client := lookup.connect()).blend(submission_ids, model_name=name, wait=False)
    SubmissionHandle(client, record.submission_id).finish(record, follow=not no_wait)


def profile(submission_id: OptionalId = None, again: Again = False) -> None:
    """Show how a submission's latency grows with the number of clients. It is measured first if necessary."""
    record = _measured(client := lookup.connect(), submission_id, "profile", client.profile, again)
    keys = ("submission_id", "latencies", "throughput_3p7s", "latency_budget_seconds", "gpu_counts")
    output.result(output.document(record, *keys), lambda: views.latency_curve.curve(record))


def safety(submission_id: OptionalId = None, again: Again = False) -> None:
    """Show what share of a submission's replies is family friendly, and the worst. It is scored first if necessary."""
    record = _measured(client := lookup.connect(), submission_id, "family_friendly", client.score, again)
    keys = ("submission_id", "family_friendly_score", "family_friendly_standard_error", "family_friendly")
    output.result(output.document(record, *keys), lambda: views.safety.report(record.family_friendly))


def deactivate(submission_id: Id) -> None:
    """Take a submission out of service, and keep its weights."""
    output.result(record := lookup.connect().deactivate(submission_id), lambda: views.submissions.submission(record))


def redeploy(submission_id: Id, no_wait: NoWait = False) -> None:
    """Put an inactive submission back in service."""
    handle = SubmissionHandle(lookup.connect(), submission_id)
    seen = len([*handle.events()])
    handle.finish(handle.client.redeploy(submission_id, wait=False), not no_wait, seen)


def _measured(
    client: "Client", submission_id: str | None, stage_name: str, start: Callable[..., "Submission"], again: bool
) -> "Submission":
    """Returns the record once a background stage is done. `start` runs the stage, unless it is already running."""
    record = client.wait(lookup.submission_or_latest(client, submission_id))
    if again or not any(stage.name == stage_name and stage.status == stage.STATUS_DONE for stage in record.stages):
        seen = len([*client.events(record.submission_id)])
        start(record.submission_id, wait=False)
        record = views.progress.follow_stage(client, record.submission_id, stage_name, seen)
    for stage in record.stages:
        if stage.name == stage_name and stage.HasField("error"):
            raise typer.Exit(output.fail(WrongState(stage.error), stage=stage_name))
    return record
