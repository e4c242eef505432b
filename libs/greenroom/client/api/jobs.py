"""Training jobs and merges."""

import os
from collections.abc import Iterator
from pathlib import Path

from greenroom.client.calls import call, pages
from greenroom.client.connection import Connection, user_name
from greenroom.client.models import Model
from greenroom.client.specs import Document, parse_train_spec, raising_all
from greenroom.core.names import SHORT_ID, JobName
from greenroom.core.progress import Report, ignore_progress
from greenroom.v1 import job_pb2
from greenroom.v1.job_pb2 import Job, TrainSpec
from greenroom.v1.submission_pb2 import Event


def train(
    gateway: Connection,
    model: Model,
    data: str | os.PathLike[str],
    spec: TrainSpec | Document | None = None,
    *,
    wait: bool = True,
    check: bool = False,
    on_upload: Report = ignore_progress,
) -> Job:
    """Trains a model on the file `data`. Repeating a job returns its result, or resumes it if it had stopped."""
    from greenroom.client.upload import uploaded_data

    message, faults = parse_train_spec(spec)
    request = job_pb2.CreateTrainingJobRequest(
        spec=message, validate_only=check or bool(faults), developer_uid=user_name()
    )
    upload = uploaded_data(Path(data).expanduser(), gateway.stub, gateway.settings, on_upload)
    with raising_all(faults, "data"), upload as digest:
        request.data.upload, request.data.name = digest, os.fspath(data)
        request.model = gateway.model_source(model, request, on_upload)
        on_upload("checking the model and the data", 0, 0)
        job = call(gateway.stub.CreateTrainingJob, request, gateway.hub_token())
    return wait_job(gateway, job.job_id) if wait and not check else job


def merge(
    gateway: Connection,
    recipe: Document,
    *,
    wait: bool = True,
    check: bool = False,
    on_upload: Report = ignore_progress,
) -> Job:
    """Merges the weights of models. `recipe` is a dict in the format of mergekit's YAML."""
    from greenroom.formats.recipe import parse_recipe

    request = job_pb2.CreateMergeJobRequest(validate_only=check, developer_uid=user_name())
    request.recipe.update(parse_recipe(recipe).with_models(lambda name: gateway.model_source(name, request, on_upload)))
    job = call(gateway.stub.CreateMergeJob, request, gateway.hub_token())
    return wait_job(gateway, job.job_id) if wait and not check else job


def job(gateway: Connection, job_id: str, *, brief: bool = False) -> Job:
    """Returns a job's record. `brief` leaves out `history`, which has the metrics of every training step."""
    return call(gateway.stub.GetJob, job_pb2.GetJobRequest(name=JobName(job_id), brief=brief))


def jobs(gateway: Connection, page_size: int = 0) -> Iterator[Job]:
    """Yields all jobs, the most recently requested first. The chains of panels are left out."""
    return pages(gateway.stub.ListJobs, job_pb2.ListJobsRequest(page_size=page_size), "jobs")


def watch_job(
    gateway: Connection, job_id: str, after_event: int = 0, *, once: bool = False
) -> Iterator[job_pb2.WatchJobResponse]:
    """Like `watch`, until a job has ended. With `once`, it yields only what has happened so far."""
    request = job_pb2.WatchJobRequest(name=JobName(job_id), after_event=after_event, once=once)
    return gateway.follow(lambda request: gateway.stub.WatchJob(request), request, f"job {job_id[:SHORT_ID]}")


def job_events(gateway: Connection, job_id: str) -> Iterator[Event]:
    """Yields a job's log so far, oldest line first."""
    return (event for update in watch_job(gateway, job_id, once=True) for event in update.events)


def wait_job(gateway: Connection, job_id: str) -> Job:
    """Returns a job's record once it is neither queued nor running."""
    for _ in watch_job(gateway, job_id):
        pass
    return job(gateway, job_id)


def retry_job(gateway: Connection, job_id: str, *, wait: bool = True) -> Job:
    """Resumes a failed or cancelled job from its last checkpoint."""
    job = call(gateway.stub.RetryJob, job_pb2.RetryJobRequest(name=JobName(job_id)), gateway.hub_token())
    return wait_job(gateway, job_id) if wait else job


def cancel_job(gateway: Connection, job_id: str) -> Job:
    """Stops a queued or running job. It keeps its checkpoints."""
    return call(gateway.stub.CancelJob, job_pb2.CancelJobRequest(name=JobName(job_id)))


def teardown_job(gateway: Connection, job_id: str) -> Job:
    """Removes an ended job's result, checkpoints and data, unless others use them. The record stays."""
    return call(gateway.stub.TeardownJob, job_pb2.TeardownJobRequest(name=JobName(job_id)))


def queue(gateway: Connection) -> job_pb2.Queue:
    """Returns the queued and running jobs, and the workers."""
    return call(gateway.stub.GetQueue, job_pb2.GetQueueRequest())
