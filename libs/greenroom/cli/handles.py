"""One class for each kind of record, with what `show`, `logs`, `trace`, `retry`, `cancel` and `teardown` do with it.

To add a kind, write a class with the same methods and return it from `handle_of`.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import typer

from greenroom.cli import lookup, output, views
from greenroom.core.names import JobName, PanelName, parse_name

if TYPE_CHECKING:
    from greenroom.client import Client
    from greenroom.v1.job_pb2 import Job
    from greenroom.v1.panel_pb2 import Panel
    from greenroom.v1.submission_pb2 import Event, Submission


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


def handle_of(name: str | None) -> SubmissionHandle | JobHandle | PanelHandle:
    """Connects, and returns the handle for an id or an alias, or with None, for the latest record of any kind."""
    client = lookup.connect()
    if name is None:
        name = lookup.latest_id(client, client.submissions(1), client.jobs(1)) or client.latest().submission_id
    match parsed := parse_name(name):
        case JobName():
            return JobHandle(client, parsed.id)
        case PanelName():
            return PanelHandle(client, parsed.id)
    return SubmissionHandle(client, parsed.id)
