"""Progress on standard error. Bars appear only in a terminal, and leave nothing behind."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from rich.live import Live
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

from greenroom.cli import output
from greenroom.cli.views import evaluation_status, panels, stages
from greenroom.cli.views.layout import log_line
from greenroom.core.names import SHORT_ID
from greenroom.core.progress import Report
from greenroom.v1.evaluation_pb2 import Evaluation
from greenroom.v1.panel_pb2 import Panel
from greenroom.v1.submission_pb2 import Stage, Submission

if TYPE_CHECKING:
    from greenroom.client import Client
    from greenroom.v1.gateway_pb2 import WatchSubmissionResponse

HEARTBEAT_SECONDS = 30


class _Bars:
    """Progress bars by name. They appear at the first update."""

    def __init__(self) -> None:
        console = output.console(stderr=True)
        name, activity = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[activity]}"))
        columns = (SpinnerColumn(), name, BarColumn(16), TaskProgressColumn(), TimeElapsedColumn(), activity)
        self._progress = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self._tasks: dict[str, TaskID] = {}

    def update(self, activity: str, done: int, total: int, name: str = "") -> None:
        if self._progress.console.is_terminal:
            self._progress.start()
            if name not in self._tasks:
                self._tasks[name] = self._progress.add_task(output.escape(name), total=None, activity="")
            self._progress.update(
                self._tasks[name], completed=done, total=total or None, activity=output.escape(activity)
            )

    def remove(self, name: str) -> None:
        if name in self._tasks:
            self._progress.remove_task(self._tasks.pop(name))

    def close(self) -> None:
        self._progress.live.stop()


@contextlib.contextmanager
def bar() -> Iterator[Report]:
    with contextlib.closing(_Bars()) as bars:
        yield bars.update


@contextlib.contextmanager
def _explaining_interrupt(record_id: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        output.note(f"{record_id} continues in the background; `greenroom cancel {record_id}` stops it")
        raise


def follow_submission(
    client: "Client", record: Submission, after_event: int = 0, background: bool = False
) -> Submission:
    """Reports each stage as it ends, and returns the last record. With `after_event`, earlier stages are left out."""
    earlier = {stage.name for stage in record.stages if after_event and stage.status == Stage.STATUS_DONE}
    with _explaining_interrupt(record.submission_id):
        record = _report_stages(client.watch(record.submission_id, after_event, background=background), earlier)
    if record.status == record.STATUS_FAILED:
        output.note(f"error: {record.error.message}", "red")
    return record


def follow_stage(client: "Client", submission_id: str, name: str, after_event: int) -> Submission:
    """Reports one background stage, and returns the record once that stage has ended."""
    return _report_stages(client.watch(submission_id, after_event, background=True), set(), only=name)


def _report_stages(updates: "Iterable[WatchSubmissionResponse]", reported: set[str], only: str = "") -> Submission:
    """Prints one line for each finished stage, and its warnings. Waits show only in the bar and in the log."""
    with contextlib.closing(_Bars()) as bars:
        for update in updates:
            for stage in (stage for stage in update.submission.stages if only in ("", stage.name)):
                if stage.status == Stage.STATUS_RUNNING:
                    bars.update(stage.progress.activity, stage.progress.done, stage.progress.total, stage.name)
                else:
                    bars.remove(stage.name)
                if stage.status == Stage.STATUS_DONE and stage.name not in reported:
                    reported.add(stage.name)
                    output.console(stderr=True).print(stages.finished(stage, update.submission), soft_wrap=True)
                for event in update.events:
                    if event.stage == stage.name and event.level == "warning":
                        output.warn(f"{stage.name}: {event.message}")
                if only and stage.status in (Stage.STATUS_DONE, Stage.STATUS_FAILED):
                    return update.submission
    return update.submission


def follow_job(client: "Client", job_id: str, after_event: int) -> None:
    """Shows a job's log and progress until it has ended."""
    with _explaining_interrupt(job_id[:SHORT_ID]), contextlib.closing(_Bars()) as bars:
        for update in client.watch_job(job_id, after_event):
            for event in update.events:
                output.console(stderr=True).print(log_line(event, with_stage=False), soft_wrap=True)
            progress = update.job.progress
            bars.update(progress.activity or "waiting for a worker", progress.done, progress.total, update.job.method)


def follow_evaluation(client: "Client", record: Evaluation, after_event: int) -> None:
    """Shows an evaluation's log and progress until it has ended."""
    console, name = output.console(stderr=True), record.eval_id
    output.note(f"following {name}", "dim")
    heartbeat = _heartbeat(lambda: evaluation_status.progress(record))
    with _explaining_interrupt(name), heartbeat, contextlib.closing(_Bars()) as bars:
        for update in client.watch_evaluation(name, after_event):
            record = update.evaluation
            for event in update.events:
                if not event.message.startswith("done:"):  # that is the verdict, with which the result begins
                    console.print(log_line(event, with_stage=False), soft_wrap=True)
            activity = evaluation_status.progress(record, brief=True)
            bars.update(activity, record.progress.done, record.progress.total)


@contextlib.contextmanager
def _heartbeat(describe: Callable[[], str]) -> Iterator[None]:
    """Where no bar can be shown, prints a line at regular times, even while the server sends no update."""
    stopped = threading.Event()

    def beat() -> None:
        while not output.console(stderr=True).is_terminal and not stopped.wait(HEARTBEAT_SECONDS):
            output.note(describe())

    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def follow_panel(client: "Client", panel: Panel) -> Panel:
    """Shows a running panel's table, under its log since it was last requested. Returns the last record."""
    console, since = output.console(stderr=True), panel.request_time.ToNanoseconds()
    with _explaining_interrupt(panel.panel_id), Live(console=console, transient=True, redirect_stdout=False) as table:
        for update in client.watch_panel(panel.panel_id):
            for event in update.events:
                if event.time.ToNanoseconds() >= since:
                    console.print(log_line(event), soft_wrap=True)
            table.update(panels.progress(update.panel))
    return update.panel
