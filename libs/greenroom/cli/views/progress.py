"""Progress on standard error: bars in a terminal, and plain log lines elsewhere."""

import contextlib
from collections.abc import Callable, Iterator

from rich.live import Live
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

from greenroom.cli import output
from greenroom.cli.views import panel_views, submission_views
from greenroom.client import Client
from greenroom.core.names import SHORT_ID
from greenroom.core.progress import Report
from greenroom.v1.panel_pb2 import Panel
from greenroom.v1.submission_pb2 import Stage, Submission


def _bars() -> Progress:
    console = output.console(stderr=True)
    name, activity = (TextColumn(f"{{task.{field}}}", markup=False) for field in ("description", "fields[activity]"))
    columns = (
        SpinnerColumn(finished_text="✓"),
        name,
        BarColumn(24),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        activity,
    )
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False)


@contextlib.contextmanager
def bar() -> Iterator[Report]:
    """One bar, which appears at the first report."""
    bars = _bars()

    def report(activity: str, done: int, total: int) -> None:
        if not bars.tasks:
            bars.start()
            bars.add_task("", total=None, activity="")
        bars.update(bars.task_ids[0], description=output.harmless(activity), completed=done, total=total or None)

    try:
        yield report
    finally:
        if bars.tasks and not bars.disable:
            bars.stop()


def follow(
    client: Client, submission_id: str, after_event: int, until: Callable[[Submission], bool] | None = None
) -> Submission:
    """Shows a submission's log and stages while it is pending. With `until`, its background stages too, up to then."""
    tasks: dict[str, TaskID] = {}
    try:
        with _bars() as bars:
            for update in client.watch(submission_id, after_event, background=bool(until)):
                for event in update.events:
                    bars.console.print(submission_views.event(event), soft_wrap=True)
                for stage in update.submission.stages:
                    if stage.status == Stage.STATUS_RUNNING:
                        if stage.name not in tasks:
                            tasks[stage.name] = bars.add_task(stage.name, total=None, activity="")
                        done, total, activity = (stage.progress.done, stage.progress.total, stage.progress.activity)
                        bars.update(
                            tasks[stage.name], completed=done, total=total or None, activity=output.harmless(activity)
                        )
                    elif stage.name in tasks:
                        bars.remove_task(tasks.pop(stage.name))
                if until and until(update.submission):
                    break
    except KeyboardInterrupt:
        output.note(f"{submission_id} goes on; `greenroom cancel {submission_id}` stops it")
        raise
    return update.submission


def follow_job(client: Client, job_id: str, after_event: int) -> None:
    """Shows a job's log and progress until it has ended."""
    try:
        with _bars() as bars:
            task = bars.add_task("", total=None, activity="")
            for update in client.watch_job(job_id, after_event):
                for event in update.events:
                    bars.console.print(submission_views.event(event, staged=False), soft_wrap=True)
                progress = update.job.progress
                bars.update(
                    task,
                    description=update.job.method,
                    completed=progress.done,
                    total=progress.total or None,
                    activity=output.harmless(progress.activity or "waiting for a worker"),
                )
    except KeyboardInterrupt:
        output.note(f"the job goes on; `greenroom cancel {job_id[:SHORT_ID]}` stops it")
        raise


def follow_panel(client: Client, panel: Panel) -> Panel:
    """Shows a panel's log since it was last asked for, above its table, while it runs."""
    console, since = output.console(stderr=True), panel.request_time.ToNanoseconds()
    try:
        with Live(console=console, transient=True, redirect_stdout=False) as table:
            for update in client.watch_panel(panel.panel_id):
                for event in update.events:
                    if event.time.ToNanoseconds() >= since:
                        console.print(submission_views.event(event), soft_wrap=True)
                table.update(panel_views.progress(update.panel))
    except KeyboardInterrupt:
        output.note(f"the panel goes on; `greenroom cancel {panel.panel_id}` stops it")
        raise
    return update.panel
