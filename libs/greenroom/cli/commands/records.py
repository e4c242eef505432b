"""Commands that take any id: a submission's, a job's or a panel's."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from greenroom.cli import output
from greenroom.cli.commands import jobs, panels, submissions
from greenroom.cli.options import AnyId, NoWait, OptionalAnyId, chosen_of_any, connect, jobs_of, panels_of
from greenroom.cli.output import Json
from greenroom.core.names import is_job, is_panel

if TYPE_CHECKING:
    from greenroom.client import Client
    from greenroom.v1.submission_pb2 import Event


def show(
    name: OptionalAnyId = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow it until nothing of it is running.")] = False,
    json: Json = False,
) -> None:
    """Show a submission's, a job's or a panel's record."""
    client = connect()
    if is_panel(name := chosen_of_any(client, name)):
        panel = client.panel(name)
        return panels.finish(client, panel, follow=True) if wait else panels.show(panel)
    if is_job(name):
        is_busy = (job := client.job(name)).status in (job.STATUS_QUEUED, job.STATUS_RUNNING)
        return jobs.finish(client, name, follow=is_busy) if wait else jobs.show(job)
    record = client.get(name)
    if wait and any(stage.status in (stage.STATUS_PENDING, stage.STATUS_RUNNING) for stage in record.stages):
        from greenroom.cli.views import progress

        record = progress.follow(client, record.submission_id, 0, until=lambda _: False)
    return submissions.finish(client, record, follow=False) if wait else submissions.show(record)


def ls(
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the newest N of each.")] = None,
    json: Json = False,
) -> None:
    """List the submissions, the jobs and the panels, newest first."""
    from rich.console import Group

    from greenroom.cli.views import job_views, panel_views, submission_views
    from greenroom.core.io.proto_json import to_document

    def view() -> Group:
        more = ["", job_views.jobs(jobs)] if jobs else []
        more += ["", panel_views.panels(panels)] if panels else []
        return Group(submission_views.submissions(records), *more)

    client = connect()
    records, jobs, panels = (
        [*itertools.islice(client.submissions(), limit)],
        jobs_of(client, limit),
        panels_of(client, limit),
    )
    lists = {"submissions": records, "jobs": jobs, "panels": panels}
    output.result({key: [*map(to_document, items)] for key, items in lists.items() if json}, view)  # type: ignore[call-overload]


def logs(
    name: OptionalAnyId = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until its work has ended.")] = False,
    json: Json = False,
) -> None:
    """Print a submission's, a job's or a panel's log."""
    from greenroom.cli.views import submission_views
    from greenroom.core.io.proto_json import to_document

    client, lines = connect(), []
    for event in _events(client, name := chosen_of_any(client, name), follow):
        lines.append(to_document(event))
        if follow or not json:
            output.console(stderr=json).print(submission_views.event(event, staged=not is_job(name)), soft_wrap=True)
    output.result({"lines": lines})


def trace(name: OptionalAnyId = None, json: Json = False) -> None:
    """Draw a submission's or a job's trace; of a panel, those of all its chains."""
    from rich.console import Group

    from greenroom.cli.views.waterfall import waterfall
    from greenroom.core.io.proto_json import to_document

    client = connect()
    names = [name := chosen_of_any(client, name)]
    if is_panel(name):
        panel = client.panel(name)
        names = [chain.job_id for chain in (panel.base, *panel.chains)]
    traces = [*map(client.trace, names)]
    spans = [to_document(span) for found in traces for span in found.spans]
    output.result({"trace_id": traces[0].trace_id, "spans": spans}, lambda: Group(*map(waterfall, traces)))


def retry(name: AnyId, no_wait: NoWait = False, json: Json = False) -> None:
    """Run a failed submission, or a stopped job or panel, on from its last finished work."""
    client = connect()
    if is_panel(name):
        return panels.finish(client, client.retry_panel(name, wait=False), follow=not no_wait)
    seen = len(list(_events(client, name, follow=False)))
    if is_job(name):
        return jobs.finish(client, client.retry_job(name, wait=False).job_id, not no_wait, seen)
    return submissions.finish(client, client.retry(name, wait=False), not no_wait, seen)


def cancel(name: AnyId, json: Json = False) -> None:
    """Stop a pending submission, a job or a panel."""
    if is_panel(name):
        panels.show(connect().cancel_panel(name))
    elif is_job(name):
        jobs.show(connect().cancel_job(name))
    else:
        submissions.show(connect().cancel(name))


def teardown(name: AnyId, json: Json = False) -> None:
    """Remove a submission's deployment and artifact, or a job's or a panel's files, unless others use them."""
    if is_panel(name):
        panels.show(connect().teardown_panel(name))
    elif is_job(name):
        jobs.show(connect().teardown_job(name))
    else:
        submissions.show(connect().teardown(name))


def _events(client: "Client", name: str, follow: bool) -> "Iterator[Event]":
    if is_panel(name):
        return (event for update in client.watch_panel(name, once=not follow) for event in update.events)
    if is_job(name):
        return (event for update in client.watch_job(name, once=not follow) for event in update.events)
    return (event for update in client.watch(name) for event in update.events) if follow else client.events(name)


PANEL = "Submissions, jobs and panels"
COMMANDS = (show, ls, logs, trace, retry, cancel, teardown)
