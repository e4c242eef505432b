"""Commands that train and merge, and what the commands on an id do with a job's."""

import itertools
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from greenroom.cli import output
from greenroom.cli.options import (
    Changes,
    Check,
    Model,
    NoWait,
    SpecFile,
    connect,
    newest,
    panels_of,
    preflight_faults,
    spec_document,
)
from greenroom.cli.output import Json
from greenroom.core.errors import BadInput, NotFound
from greenroom.core.names import is_panel

if TYPE_CHECKING:
    from greenroom.client import Client
    from greenroom.v1.job_pb2 import Job

Submit = Annotated[bool, typer.Option("--submit", help="Submit the result.")]


def train(
    model: Model,
    data: Annotated[Path, typer.Argument(help="Rows in JSON Lines, JSON, CSV or Parquet.")],
    method: Annotated[
        str | None, typer.Option(metavar="M", help="sft (the default), dpo, ipo, simpo or reward.")
    ] = None,
    file: SpecFile = None,
    changes: Changes = None,
    no_wait: NoWait = False,
    check: Check = False,
    submit: Submit = False,
    json: Json = False,
) -> None:
    """Train a model. The same job again gives its result, or goes on from its last checkpoint."""
    from greenroom.cli.views import progress
    from greenroom.v1.job_pb2 import TrainSpec

    with preflight_faults():
        _needs_waiting(no_wait, submit=submit)
        spec = spec_document(file, changes, TrainSpec, method=method)
        if submit and str(spec.get("method")).lower() == "reward":
            raise BadInput("a reward model is not submitted itself; name its job as a submission's reward_model")
        client = connect()
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the mesh's copy of the data is deleted
        with progress.bar() as report:
            job = client.train(model, data, spec, wait=False, check=check, on_upload=report)
    _see_through(client, job, no_wait, check, submit)


def merge(
    models: Annotated[list[str] | None, typer.Argument(metavar="MODEL...", help="Models, or mergekit's YAML.")] = None,
    method: Annotated[
        str | None, typer.Option(metavar="M", help="linear, slerp, task_arithmetic, ties, dare_ties or dare_linear.")
    ] = None,
    base: Annotated[str | None, typer.Option(metavar="MODEL", help="What the models were made from.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Export the result to this folder.")] = None,
    file: Annotated[Path | None, typer.Option("--file", "-f", metavar="RECIPE", help="mergekit's YAML.")] = None,
    changes: Changes = None,
    no_wait: NoWait = False,
    check: Check = False,
    submit: Submit = False,
    json: Json = False,
) -> None:
    """Merge the weights of models."""
    from greenroom.cli.merge_recipe import recipe_of
    from greenroom.cli.views import progress

    with preflight_faults():
        _needs_waiting(no_wait, submit=submit, out=out)
        recipe = recipe_of(models or [], method, base, file, changes or [])
        client = connect()
        with progress.bar() as report:
            job = client.merge(recipe, wait=False, check=check, on_upload=report)
    _see_through(client, job, no_wait, check, submit, out)


def queue(json: Json = False) -> None:
    """List the queued and running jobs, and the workers."""
    from greenroom.cli.views import job_views
    from greenroom.core.io.proto_json import to_document

    found = connect().queue()
    output.result(to_document(found), lambda: job_views.queue(found))


def plot(
    name: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A job's or a panel's id; the latest by default.")
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "--png", "-o", metavar="PNG", help="Draw into a file.")] = None,
    json: Json = False,
) -> None:
    """Draw a training job's curves, or a panel's."""
    from greenroom.cli.views import plots
    from greenroom.core.io.proto_json import to_document

    client = connect()
    if not name:
        jobs = (job for job in client.jobs() if job.HasField("spec"))
        times = {job.job_id: job.request_time for job in itertools.islice(jobs, 1)}
        if not (name := newest(times | {own.panel_id: own.request_time for own in panels_of(client, 1)})):
            raise NotFound("there are no training jobs yet; make one with `greenroom train MODEL DATA`")
    if is_panel(name):
        document, keys, charts = to_document(panel := client.panel(name)), ("panel_id", "chains"), plots.of_panel(panel)
    else:
        document, keys, charts = to_document(job := client.job(name)), ("job_id", "history"), plots.of_job(job)
    if out:
        plots.to_file(charts, out)
    document = {key: document[key] for key in keys} | {"output": out and str(out.absolute())}
    output.result(document, lambda: output.harmless(f"wrote {out}") if out else plots.in_terminal(charts))


def export(
    name: Annotated[str, typer.Argument(metavar="ID", help="A job's or a submission's id.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    adapter: Annotated[bool, typer.Option("--adapter", help="A job's LoRA adapter alone.")] = False,
    json: Json = False,
) -> None:
    """Write weights into a folder: a job's result, a stopped job's last checkpoint, or a submission's artifact."""
    from greenroom.cli.views import progress
    from greenroom.core.formatting import byte_size

    with progress.bar() as report:
        files = connect().export(name, folder, adapter=adapter, on_progress=report)
    size = sum(file.size_bytes for file in files)
    document = {"output": str(folder.absolute()), "files": [file.path for file in files], "bytes": size}
    output.result(document, lambda: output.harmless(f"{folder}: {len(files)} files, {byte_size(size)}"))


def worker(
    device: Annotated[str | None, typer.Option(metavar="D", help="cpu, cuda or cuda:N; all by default.")] = None,
    when_free: Annotated[bool, typer.Option("--when-free", help="Leave a GPU alone while others use it.")] = False,
    json: Json = False,
) -> None:
    """Take jobs and panels' chains from the queue until stopped. What is under way then goes back to it."""
    from greenroom.cli.admin import serving
    from greenroom.client import embedded
    from greenroom.core.settings import load_settings

    def announce(name: str, devices: list[str]) -> None:
        output.result({"worker": name, "devices": devices}, lambda: f"{name} takes jobs for {', '.join(devices)}")

    settings = load_settings(devices=device)
    if not settings.trainer_address:
        if settings.address:
            raise BadInput("a worker on another machine needs GREENROOM_TRAINER_ADDRESS, and the mesh's S3 store")
        embedded.start(load_settings())
    serving.run_worker(settings, when_free, announce)


def finish(client: "Client", job_id: str, follow: bool, after_event: int = 0) -> None:
    """Prints a job's record, after its log if `follow`."""
    from greenroom.cli.views import progress

    if follow:
        progress.follow_job(client, job_id, after_event)
    show(job := client.job(job_id))
    if job.status in (job.STATUS_FAILED, job.STATUS_CANCELLED):
        raise typer.Exit(1)


def show(job: "Job", **more: Any) -> None:
    from greenroom.cli.views import job_views
    from greenroom.core.io.proto_json import to_document

    output.result(to_document(job) | more, lambda: job_views.job(job))


def _needs_waiting(no_wait: bool, **flags: object) -> None:
    for flag, value in flags.items():
        if no_wait and value:
            raise BadInput(f"--{flag} waits for the result, so it cannot go with --no-wait")


def _see_through(
    client: "Client", job: "Job", no_wait: bool, check: bool, submit: bool, out: Path | None = None
) -> None:
    from greenroom.cli.views import progress, submission_views
    from greenroom.core.io.proto_json import to_document

    if check or no_wait or job.status == job.STATUS_DONE:  # otherwise they are in the log
        for warning in job.data.warnings:
            output.note(f"warning: {warning}", "yellow")
    if check:
        return show(job, status=None, trace_id=None)
    if job.status == job.STATUS_DONE:
        output.note("this job was done before")
    elif not no_wait:
        lines = [event.message for event in client.job_events(job.job_id)] if job.attempts else []
        progress.follow_job(
            client, job.job_id, max((n for n, text in enumerate(lines) if text.startswith("queued")), default=0)
        )
    if (job := client.job(job.job_id)).status != job.STATUS_DONE:
        return finish(client, job.job_id, follow=False)
    if out:
        with progress.bar() as report:
            client.export(job.job_id, out, on_progress=report)
        job.output = str(out.absolute())
    if not submit:
        return show(job)
    record = progress.follow(client, client.submit(job.job_id, wait=False).submission_id, 0)
    document = to_document(job) | {"submission_id": record.submission_id, "submission": to_document(record)}
    output.result(document, lambda: submission_views.submission(record))
    raise typer.Exit(int(record.status == record.STATUS_FAILED))


PANEL = "Training"
COMMANDS = (train, merge, queue, plot, export, worker)
