"""Commands that train and merge models."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from greenroom.cli import lookup, options, output, views
from greenroom.cli.handles import JobHandle
from greenroom.cli.options import Check, Model, NoWait, SpecFile, TrainChanges
from greenroom.core.errors import BadInput, NotFound
from greenroom.core.formatting import byte_size
from greenroom.core.names import PanelName

if TYPE_CHECKING:
    from greenroom.client import Client
    from greenroom.v1.job_pb2 import Job

Submit = Annotated[bool, Option("--submit", help="Submit the result.")]


def train(
    model: Model,
    data: Annotated[Path, Argument(help="Training examples in JSON Lines, JSON, CSV or Parquet.")],
    method: Annotated[str | None, Option(metavar="M", help="sft (the default), dpo, ipo, simpo or reward.")] = None,
    file: SpecFile = None,
    changes: TrainChanges = None,
    no_wait: NoWait = False,
    check: Check = False,
    submit: Submit = False,
) -> None:
    """Train a model. Repeating a job returns its result, or resumes it from its last checkpoint."""
    from greenroom.v1.job_pb2 import TrainSpec

    with options.preflight_faults():
        _refuse_with_no_wait(no_wait, submit=submit)
        spec = options.read_spec(file, changes, TrainSpec, method=method)
        if submit and str(spec.get("method")).lower() == "reward":
            raise BadInput("a reward model is not submitted itself; name its job as a submission's reward_model")
        client = lookup.connect()
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the uploaded data is deleted on exit
        with views.progress.bar() as report:
            job = client.train(model, data, spec, wait=False, check=check, on_upload=report)
    _finish(client, job, no_wait, check, submit)


def merge(
    models: Annotated[list[str] | None, Argument(metavar="MODEL", help="The models, or a mergekit recipe.")] = None,
    method: Annotated[
        str | None, Option(metavar="M", help="linear, slerp, task_arithmetic, ties, dare_ties or dare_linear.")
    ] = None,
    base: Annotated[str | None, Option(metavar="MODEL", help="The model that the others were tuned from.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Export the result to this folder.")] = None,
    file: Annotated[Path | None, Option("--file", "-f", metavar="RECIPE", help="A mergekit recipe, in YAML.")] = None,
    changes: Annotated[list[str] | None, options.set_option("weights=3,1")] = None,
    no_wait: NoWait = False,
    check: Check = False,
    submit: Submit = False,
) -> None:
    """Merge the weights of several models into one."""
    from greenroom.cli.merge_recipe import recipe_of

    with options.preflight_faults():
        _refuse_with_no_wait(no_wait, submit=submit, out=out)
        recipe, client = recipe_of(models or [], method, base, file, changes or []), lookup.connect()
        with views.progress.bar() as report:
            job = client.merge(recipe, wait=False, check=check, on_upload=report)
    _finish(client, job, no_wait, check, submit, out)


def queue() -> None:
    """List the queued and running jobs, and the workers."""
    output.result(state := lookup.connect().queue(), lambda: views.jobs.queue(state))


def plot(
    name: Annotated[str | None, Argument(metavar="ID", help=f"A job's or a panel's id.{options.LATEST}")] = None,
    out: Annotated[Path | None, Option("--out", "--png", "-o", metavar="PNG", help="Draw into this file.")] = None,
) -> None:
    """Draw the curves of a training job or a panel."""
    client = lookup.connect()
    if not (name := name or lookup.latest_id(client, [], (job for job in client.jobs() if job.HasField("spec")))):
        raise NotFound("there are no training jobs yet; make one with `greenroom train MODEL DATA`")
    if PanelName.matches(name):
        charts = views.plots.of_panel(panel := client.panel(name))
        document = output.document(panel, "panel_id", "chains")
    else:
        charts = views.plots.of_job(job := client.job(name))
        document = output.document(job, "job_id", "history")
    if out:
        views.plots.to_file(charts, out)
    path = out and str(out.absolute())
    output.result(document, lambda: f"wrote {out}" if out else views.plots.in_terminal(charts), output=path)


def export(
    name: Annotated[str, Argument(metavar="ID", help="A job's or a submission's id.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    adapter: Annotated[bool, Option("--adapter", help="Write only the job's LoRA adapter.")] = False,
) -> None:
    """Write the weights of a job or a submission into a folder. A stopped job gives its last checkpoint."""
    with views.progress.bar() as report:
        files = lookup.connect().export(name, folder, adapter=adapter, on_progress=report)
    size = sum(file.size_bytes for file in files)
    document = {"output": str(folder.absolute()), "files": [file.path for file in files], "bytes": size}
    output.result(document, lambda: f"{folder}: {len(files)} files, {byte_size(size)}")


def worker(
    device: Annotated[str | None, Option(metavar="D", help="cpu, cuda or cuda:N; all by default.")] = None,
    when_free: Annotated[bool, Option("--when-free", help="Use a GPU only while no other program does.")] = False,
) -> None:
    """Run queued training work on this machine until stopped. Unfinished work then goes back to the queue."""
    from greenroom.cli.admin import serving
    from greenroom.client import embedded

    def announce(name: str, devices: list[str]) -> None:
        output.result({"worker": name, "devices": devices}, lambda: f"{name} takes jobs for {', '.join(devices)}")

    settings = lookup.settings(devices=device)
    if not settings.trainer_address:
        if settings.address:
            raise BadInput("a worker on another machine needs GREENROOM_TRAINER_ADDRESS, and the mesh's S3 store")
        embedded.start(lookup.settings())
    serving.run_worker(settings, when_free, announce)


def _refuse_with_no_wait(no_wait: bool, **flags: object) -> None:
    for flag, value in flags.items():
        if no_wait and value:
            raise BadInput(f"--{flag} waits for the result, so it cannot go with --no-wait")


def _finish(client: "Client", job: "Job", no_wait: bool, check: bool, submit: bool, out: Path | None = None) -> None:
    """Follows a job that has just been requested, and then exports, submits or prints its result."""
    handle = JobHandle(client, job.job_id)
    if check or no_wait or job.status == job.STATUS_DONE:  # otherwise the log has the warnings
        output.warn(*job.data.warnings)
    if check:
        return output.result(job, lambda: views.jobs.job(job), status=None, trace_id=None)
    if job.status == job.STATUS_DONE:
        output.note("this job was done before")
    elif not no_wait:  # of a resumed job, only the latest attempt's log is shown
        events = enumerate(handle.events() if job.attempts else [])
        queued = [number for number, event in events if event.message.startswith("queued")]
        views.progress.follow_job(client, job.job_id, max(queued, default=0))
    if (job := client.job(job.job_id)).status != job.STATUS_DONE:
        return handle.finish(follow=False)
    if out:
        with views.progress.bar() as report:
            client.export(job.job_id, out, on_progress=report)
        job.output = str(out.absolute())
    if not submit:
        return handle.show(job)
    record = views.progress.follow_submission(client, client.submit(job.job_id, wait=False))
    output.result(job, lambda: views.submissions.outcome(record), submission_id=record.submission_id, submission=record)
    raise typer.Exit(int(record.status == record.STATUS_FAILED))
