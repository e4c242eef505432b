"""One class for each kind of record, with what `show`, `logs`, `trace`, `retry`, `cancel` and `teardown` do with it.

To add a kind, write a class with the same methods and return it from `handle_of`.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import typer

from greenroom.cli import lookup, output, views
from greenroom.cli.report_files import ReportFiles
from greenroom.core.errors import BadInput, NotFound, WrongState, raise_faults
from greenroom.core.names import EvaluationName, JobName, PanelName, parse_name

if TYPE_CHECKING:
    from greenroom.client import Client
    from greenroom.v1.evaluation_pb2 import Evaluation
    from greenroom.v1.job_pb2 import Job
    from greenroom.v1.panel_pb2 import Panel
    from greenroom.v1.submission_pb2 import Event, Submission

ALL_REGRESS = 3  # the exit code of an evaluation in which every candidate is worse or mixed


class SubmissionHandle(NamedTuple):
    client: "Client"
    id: str

    def show(self, record: "Submission | None" = None) -> None:
        output.result(found := record or self.client.get(self.id), lambda: views.submissions.submission(found))

    def wait(self) -> None:
        record = self.client.get(self.id)
        if any(stage.status in (stage.STATUS_PENDING, stage.STATUS_RUNNING) for stage in record.stages):
            record = views.progress.follow_submission(self.client, record, background=True)
        self.finish(record, follow=False)

    def finish(self, record: "Submission", follow: bool, after_event: int = 0) -> None:
        """Prints the record, or with `follow`, its stages and their outcome. Exits with an error if it has failed."""
        if follow:
            record = views.progress.follow_submission(self.client, record, after_event)
        output.result(record, lambda: (views.submissions.outcome if follow else views.submissions.submission)(record))
        if record.status == record.STATUS_FAILED:
            raise typer.Exit(2 if record.error.stage == "preflight" and record.error.faults else 1)

    def events(self, follow: bool = False) -> "Iterator[Event]":
        if follow:
            return (event for update in self.client.watch(self.id) for event in update.events)
        return self.client.events(self.id)

    def traced_ids(self) -> list[str]:
        return [self.id]

    def retry(self, follow: bool) -> None:
        seen = len([*self.events()])
        self.finish(self.client.retry(self.id, wait=False), follow, seen)

    def cancel(self) -> None:
        self.show(self.client.cancel(self.id))

    def teardown(self) -> None:
        self.show(self.client.teardown(self.id))


class JobHandle(NamedTuple):
    client: "Client"
    id: str

    def show(self, record: "Job | None" = None) -> None:
        output.result(job := record or self.client.job(self.id), lambda: views.jobs.job(job))

    def wait(self) -> None:
        job = self.client.job(self.id, brief=True)
        self.finish(follow=job.status in (job.STATUS_QUEUED, job.STATUS_RUNNING))

    def finish(self, follow: bool, after_event: int = 0) -> None:
        """Prints the record, after the job's log if `follow`. Exits with an error if it failed or was cancelled."""
        if follow:
            views.progress.follow_job(self.client, self.id, after_event)
        self.show(job := self.client.job(self.id))
        if job.status in (job.STATUS_FAILED, job.STATUS_CANCELLED):
            raise typer.Exit(1)

    def events(self, follow: bool = False) -> "Iterator[Event]":
        return (event for update in self.client.watch_job(self.id, once=not follow) for event in update.events)

    def traced_ids(self) -> list[str]:
        return [self.id]

    def retry(self, follow: bool) -> None:
        seen = len([*self.events()])
        self.client.retry_job(self.id, wait=False)
        self.finish(follow, seen)

    def cancel(self) -> None:
        self.show(self.client.cancel_job(self.id))

    def teardown(self) -> None:
        self.show(self.client.teardown_job(self.id))


class PanelHandle(NamedTuple):
    client: "Client"
    id: str

    def show(self, record: "Panel | None" = None) -> None:
        output.result(panel := record or self.client.panel(self.id), lambda: views.panels.panel(panel))

    def wait(self) -> None:
        self.finish(self.client.panel(self.id), follow=True)

    def finish(self, panel: "Panel", follow: bool) -> None:
        """Prints the report, after the panel's log if `follow`. Exits with an error if it has stopped early."""
        if follow and panel.status == "running":
            panel = views.progress.follow_panel(self.client, panel)
        self.show(panel)
        if panel.status in ("failed", "paused", "cancelled"):
            raise typer.Exit(1)

    def events(self, follow: bool = False) -> "Iterator[Event]":
        return (event for update in self.client.watch_panel(self.id, once=not follow) for event in update.events)

    def traced_ids(self) -> list[str]:
        panel = self.client.panel(self.id)
        return [chain.job_id for chain in (panel.base, *panel.chains)]

    def retry(self, follow: bool) -> None:
        self.finish(self.client.retry_panel(self.id, wait=False), follow)

    def cancel(self) -> None:
        self.show(self.client.cancel_panel(self.id))

    def teardown(self) -> None:
        self.show(self.client.teardown_panel(self.id))


class EvaluationHandle(NamedTuple):
    client: "Client"
    id: str
    files: ReportFiles = ReportFiles()

    def show(self, record: "Evaluation | None" = None) -> None:
        """Writes the report's files, and prints the result. If writing fails, the result is still printed."""
        found = record or self.client.evaluation(self.id)
        if self.files.paths and found.status == found.STATUS_RUNNING:
            raise WrongState(f"{self.id} is still running; add --wait to write its report when it ends")
        written = {}
        try:
            self.files.write(self.client, found)
            written = self.files.paths
        finally:
            output.result(found, lambda: views.evaluations.evaluation(found, written, self._is_inactive(found.best)))

    def wait(self) -> None:
        self.finish(self.client.evaluation(self.id), follow=True)

    def finish(self, record: "Evaluation", follow: bool, after_event: int = 0) -> None:
        """Prints the result, after the log if `follow`. Exits with 1 if it stopped early, or with ALL_REGRESS."""
        from greenroom.evals.verdicts import all_regress

        if follow and record.status == record.STATUS_RUNNING:
            views.progress.follow_evaluation(self.client, record, after_event)
            record = self.client.evaluation(self.id)
        self.show(record)
        if record.status in (record.STATUS_FAILED, record.STATUS_CANCELLED):
            raise typer.Exit(1)
        if record.status == record.STATUS_DONE and all_regress(record):
            raise typer.Exit(ALL_REGRESS)

    def events(self, follow: bool = False) -> "Iterator[Event]":
        if follow:
            return (event for update in self.client.watch_evaluation(self.id) for event in update.events)
        return self.client.evaluation_events(self.id)

    def traced_ids(self) -> list[str]:
        return [self.id]

    def retry(self, follow: bool) -> None:
        seen = len([*self.events()])
        self.finish(self.client.retry_evaluation(self.id, wait=False), follow, seen)

    def cancel(self) -> None:
        self.show(self.client.cancel_evaluation(self.id))

    def teardown(self) -> None:
        raise BadInput(f"an evaluation has no deployment; `greenroom show {self.id}` lists the ids of its models")

    def _is_inactive(self, submission_id: str) -> bool:
        return bool(submission_id) and (record := self.client.get(submission_id)).status == record.STATUS_INACTIVE


def reporting_handle(name: str | None, files: ReportFiles) -> EvaluationHandle:
    """Connects, and returns the handle that writes the files of an evaluation, or with None, of the latest."""
    raise_faults(files.faults())
    if name is not None and not EvaluationName.matches(name):
        raise BadInput(f"only an evaluation has a report, and {name} is not the id of one")
    client = lookup.connect()
    if not (name := name or next((record.eval_id for record in client.evaluations(1)), "")):
        raise NotFound("there are no evaluations yet; make one with `greenroom eval MODEL --baseline MODEL`")
    return EvaluationHandle(client, EvaluationName(name).id, files)


def handle_of(name: str | None) -> SubmissionHandle | JobHandle | PanelHandle | EvaluationHandle:
    """Connects, and returns the handle for an id or an alias, or with None, for the latest record of any kind."""
    client = lookup.connect()
    if name is None:
        name = lookup.latest_id(client, client.submissions(1), client.jobs(1), client.evaluations(1))
        name = name or client.latest().submission_id
    match parsed := parse_name(name):
        case JobName():
            return JobHandle(client, parsed.id)
        case EvaluationName():
            return EvaluationHandle(client, parsed.id)
        case PanelName():
            return PanelHandle(client, parsed.id)
    return SubmissionHandle(client, parsed.id)
