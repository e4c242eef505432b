"""Commands that take the id of a submission, an evaluation, a job or a panel."""

import itertools
from typing import Annotated

from typer import Option

from greenroom.cli import lookup, output, views
from greenroom.cli.handles import JobHandle, handle_of, reporting_handle
from greenroom.cli.options import AnyId, JUnitFile, NoWait, OptionalAnyId, ReportFile
from greenroom.cli.report_files import ReportFiles


def show(
    name: OptionalAnyId = None,
    wait: Annotated[bool, Option("--wait", help="First wait until all of its work has ended.")] = False,
    report: ReportFile = None,
    junit: JUnitFile = None,
) -> None:
    """Show the status, settings and results of a submission, an evaluation, a job or a panel."""
    handle = reporting_handle(name, ReportFiles(report, junit)) if report or junit else handle_of(name)
    return handle.wait() if wait else handle.show()


def ls(limit: Annotated[int | None, Option(metavar="N", min=1, help="Only the newest N of each.")] = None) -> None:
    """List the submissions, the evaluations, the jobs and the panels, newest first."""
    client = lookup.connect()
    submissions = [*itertools.islice(client.submissions(), limit)]
    evaluations = [*itertools.islice(client.evaluations(limit or 0), limit)]
    jobs = lookup.from_trainer(client.jobs(limit or 0), limit)
    panels = lookup.from_trainer(client.panels(limit or 0), limit)
    output.result(
        {"submissions": submissions, "evaluations": evaluations, "jobs": jobs, "panels": panels},
        lambda: views.layout.paragraphs(
            views.submissions.submissions(submissions),
            views.evaluation_status.evaluations(evaluations),
            views.jobs.jobs(jobs),
            views.panels.panels(panels),
        ),
    )


def logs(
    name: OptionalAnyId = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing until its work has ended.")] = False,
) -> None:
    """Print the log of a submission, an evaluation, a job or a panel."""
    handle, events, is_json = handle_of(name), [], output.state.is_json
    for event in handle.events(follow):
        events.append(event)
        if follow or not is_json:
            line = views.layout.log_line(event, with_stage=not isinstance(handle, JobHandle))
            output.console(stderr=is_json).print(line, soft_wrap=True)
    output.result({"lines": events})


def trace(name: OptionalAnyId = None) -> None:
    """Draw where the time of a submission, an evaluation, a job or a panel went."""
    handle = handle_of(name)
    traces = [*map(handle.client.trace, handle.traced_ids())]
    document = {"trace_id": traces[0].trace_id, "spans": [span for trace in traces for span in trace.spans]}
    output.result(document, lambda: views.layout.paragraphs(*map(views.waterfall.waterfall, traces)))


def retry(name: AnyId, no_wait: NoWait = False) -> None:
    """Resume a failed submission, or a stopped evaluation, job or panel. Finished work is not repeated."""
    handle_of(name).retry(follow=not no_wait)


def cancel(name: AnyId) -> None:
    """Stop a pending submission, an evaluation, a job or a panel."""
    handle_of(name).cancel()


def teardown(name: AnyId) -> None:
    """Remove the deployment and files of a submission, a job or a panel, unless others use them. The record stays."""
    handle_of(name).teardown()
