"""The client's methods for training jobs and merges."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from greenroom.client import models
from greenroom.client.calls import Document, pages
from greenroom.client.connection import Connection
from greenroom.client.specs import parse_train_spec
from greenroom.core.errors import BadInput, refuse
from greenroom.core.names import SHORT_ID, job_name
from greenroom.core.progress import Report, unreported
from greenroom.rpc.status import translated
from greenroom.v1 import job_pb2 as pb
from greenroom.v1.submission_pb2 import Event


class JobCalls(Connection):
    """A job is named by its id, or by the first 8 characters or more of it."""

    def train(
        self,
        model: models.Model,
        data: str | os.PathLike[str],
        spec: pb.TrainSpec | Document | None = None,
        *,
        wait: bool = True,
        check: bool = False,
        on_upload: Report = unreported,
    ) -> pb.Job:
        """Queues a job, or returns the same one from before. `check` runs the preflight alone."""
        from greenroom.client.upload import uploaded_data

        message, faults = parse_train_spec(spec)
        request = pb.CreateTrainingJobRequest(spec=message, validate_only=check or bool(faults))
        try:
            with uploaded_data(Path(data).expanduser(), self.stub, self._settings, on_upload) as request.data.upload:
                request.model, request.data.name = self._reachable(model, request, on_upload), os.fspath(data)
                on_upload("checking the model and the data", 0, 0)
                job = self._create_job(self.stub.CreateTrainingJob, request, wait=False)
        except BadInput as error:
            refuse(faults + error.faults_or("data"))
        refuse(faults)
        return self.wait_job(job.job_id) if wait and not check else job

    def merge(
        self, recipe: Document, *, wait: bool = True, check: bool = False, on_upload: Report = unreported
    ) -> pb.Job:
        """`recipe` has the shape of mergekit's YAML."""
        from greenroom.formats.recipe import parse_recipe

        request = pb.CreateMergeJobRequest(validate_only=check)
        request.recipe.update(parse_recipe(recipe).with_models(lambda name: self._reachable(name, request, on_upload)))
        return self._create_job(self.stub.CreateMergeJob, request, wait)

    def job(self, job_id: str, *, brief: bool = False) -> pb.Job:
        """With its history, unless `brief`."""
        with translated():
            return self.stub.GetJob(pb.GetJobRequest(name=job_name(job_id), brief=brief))

    def jobs(self, page_size: int = 0) -> Iterator[pb.Job]:
        """All jobs, the one that was last asked for first."""
        return pages(self.stub.ListJobs, pb.ListJobsRequest(page_size=page_size), "jobs")

    def watch_job(self, job_id: str, after_event: int = 0, *, once: bool = False) -> Iterator[pb.WatchJobResponse]:
        """The record and new log lines until the job has ended, across a restart of the mesh."""
        request = pb.WatchJobRequest(name=job_name(job_id), after_event=after_event, once=once)
        return self._follow(lambda asked: self.stub.WatchJob(asked), request, f"job {job_id[:SHORT_ID]}")

    def job_events(self, job_id: str) -> Iterator[Event]:
        return (event for update in self.watch_job(job_id, once=True) for event in update.events)

    def wait_job(self, job_id: str) -> pb.Job:
        for _ in self.watch_job(job_id):
            pass
        return self.job(job_id)

    def retry_job(self, job_id: str, *, wait: bool = True) -> pb.Job:
        with translated():
            job = self.stub.RetryJob(pb.RetryJobRequest(name=job_name(job_id)), metadata=self._credentials())
        return self.wait_job(job_id) if wait else job

    def cancel_job(self, job_id: str) -> pb.Job:
        with translated():
            return self.stub.CancelJob(pb.CancelJobRequest(name=job_name(job_id)))

    def teardown_job(self, job_id: str) -> pb.Job:
        with translated():
            return self.stub.TeardownJob(pb.TeardownJobRequest(name=job_name(job_id)))

    def queue(self) -> pb.Queue:
        with translated():
            return self.stub.GetQueue(pb.GetQueueRequest())

    def _create_job(self, method: Any, request: Any, wait: bool) -> pb.Job:
        request.developer_uid = models.developer()
        with translated():
            job: pb.Job = method(request, metadata=self._credentials())
        return self.wait_job(job.job_id) if wait and not request.validate_only else job

    def _reachable(self, model: models.Model, request: Any, report: Report) -> str:
        """A name that the mesh can open. A folder goes to a remote one first."""
        if not (self._remote and os.path.isdir(name := models.resolve(model))):  # noqa: PTH112
            return models.resolve(model)
        from greenroom.client.upload import upload

        request.uploads[name] = upload(Path(name), self.stub, self._settings, report)
        return name
