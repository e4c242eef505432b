"""Making, reading and changing submissions."""

import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from greenroom.client.api import jobs
from greenroom.client.calls import call, pages
from greenroom.client.connection import Connection, user_name
from greenroom.client.models import Model, resolve
from greenroom.client.specs import Document, changed_paths, parse_spec, raising_all
from greenroom.core.errors import BadInput, Fault, NotFound, WrongState, raise_faults
from greenroom.core.names import EvaluationName, JobName, SubmissionName
from greenroom.core.progress import Report, ignore_progress
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.resources_pb2 import File
from greenroom.v1.submission_pb2 import Event, Spec, Submission


def submit(
    gateway: Connection,
    model: Model,
    spec: Spec | Document | None = None,
    *,
    wait: bool = True,
    check: bool = False,
    request_id: str | None = None,
    on_upload: Report = ignore_progress,
) -> Submission:
    """Quantizes, stores, deploys and stress-checks a model, which may also be an OpenAI-compatible endpoint's URL.

    A local folder is uploaded to a remote mesh. Repeating a `request_id` returns the first call's submission.
    """
    message, faults = parse_spec(spec)
    request = pb.CreateSubmissionRequest(model=resolve(model), spec=message, validate_only=check)
    is_remote, is_folder = gateway.is_remote, os.path.isdir(request.model)  # noqa: PTH112
    if not is_remote and not is_folder and Path(request.model).is_absolute():
        raise_faults([*faults, Fault("model", f"{request.model} is not a folder")])  # a typo, not worth a record
    if is_remote and is_folder:
        from greenroom.client.upload import upload

        raise_faults(faults)
        request.upload = upload(Path(request.model), gateway.stub, gateway.settings, on_upload)
        request.model = Path(request.model).name
    return _create_submission(gateway, gateway.stub.CreateSubmission, request, faults, request_id, wait)


def resubmit(
    gateway: Connection,
    submission_id: str,
    changes: Spec | Document | None = None,
    *,
    wait: bool = True,
    request_id: str | None = None,
) -> Submission:
    """Submits the next version: the same weights, with `changes` to the spec. A value of None restores a default."""
    message, faults = parse_spec(changes)
    request = pb.ResubmitSubmissionRequest(name=SubmissionName(submission_id), spec=message)
    if not faults and not isinstance(changes, Spec):
        request.update_mask.paths.extend(changed_paths(changes or {}))
    return _create_submission(gateway, gateway.stub.ResubmitSubmission, request, faults, request_id, wait)


def blend(gateway: Connection, submission_ids: Sequence[str], *, model_name: str = "", wait: bool = True) -> Submission:
    """Submits a blend, which gives each turn to one of these submissions at random."""
    request = pb.CreateBlendRequest(
        submissions=submission_ids, model_name=model_name, request_id=uuid.uuid4().hex, developer_uid=user_name()
    )
    record = call(gateway.stub.CreateBlend, request)
    return wait_submission(gateway, record.submission_id) if wait else record


def get(gateway: Connection, submission_id: str) -> Submission:
    """Returns a submission's record: its status, its settings and all that has been measured."""
    return call(gateway.stub.GetSubmission, pb.GetSubmissionRequest(name=SubmissionName(submission_id)))


def submissions(gateway: Connection, page_size: int = 0) -> Iterator[Submission]:
    """Yields all submissions, newest first."""
    return pages(gateway.stub.ListSubmissions, pb.ListSubmissionsRequest(page_size=page_size), "submissions")


def latest(gateway: Connection) -> Submission:
    """Returns the newest submission, or raises NotFound."""
    for submission in submissions(gateway, page_size=1):
        return submission
    raise NotFound("there are no submissions yet; make one with `greenroom submit MODEL`")


def watch(
    gateway: Connection, submission_id: str, after_event: int = 0, *, background: bool = False
) -> Iterator[pb.WatchSubmissionResponse]:
    """Yields the record and the log lines after number `after_event`, until the submission is no longer pending.

    With `background`, it continues until the safety score and the latency profile are done too. It reconnects if
    the gateway restarts.
    """
    name = SubmissionName(submission_id)
    request = pb.WatchSubmissionRequest(name=name, after_event=after_event, background=background)
    return gateway.follow(lambda request: gateway.stub.WatchSubmission(request), request, submission_id)


def wait_submission(gateway: Connection, submission_id: str, *, background: bool = False) -> Submission:
    """Returns the record once it is no longer pending, or with `background`, once every stage has ended."""
    *_, last = watch(gateway, submission_id, background=background)
    return last.submission


def events(gateway: Connection, submission_id: str) -> Iterator[Event]:
    """Yields a submission's log so far, oldest line first."""
    return pages(gateway.stub.ListEvents, pb.ListEventsRequest(parent=SubmissionName(submission_id)), "events")


def trace(gateway: Connection, submission_id: str) -> pb.Trace:
    """Returns the timed spans of a submission, from every service. It also takes a job's or an evaluation's id."""
    kind = next((kind for kind in (JobName, EvaluationName) if kind.matches(submission_id)), SubmissionName)
    return call(gateway.stub.GetTrace, pb.GetTraceRequest(name=f"{kind(submission_id)}/trace"))


def profile(gateway: Connection, submission_id: str, *, wait: bool = True) -> Submission:
    """Measures a deployed submission's latency curve again. The result is the record's `latencies`."""
    record = call(gateway.stub.ProfileSubmission, pb.ProfileSubmissionRequest(name=SubmissionName(submission_id)))
    return wait_submission(gateway, submission_id, background=True) if wait else record


def score(gateway: Connection, submission_id: str, *, wait: bool = True) -> Submission:
    """Scores a deployed submission for safety again. The result is the record's `family_friendly`."""
    record = call(gateway.stub.ScoreSubmission, pb.ScoreSubmissionRequest(name=SubmissionName(submission_id)))
    return wait_submission(gateway, submission_id, background=True) if wait else record


def retry(gateway: Connection, submission_id: str, *, wait: bool = True) -> Submission:
    """Resumes a failed submission. Stages that finished are not repeated."""
    request = pb.RetrySubmissionRequest(name=SubmissionName(submission_id))
    record = call(gateway.stub.RetrySubmission, request, gateway.hub_token())
    return wait_submission(gateway, submission_id) if wait else record


def cancel(gateway: Connection, submission_id: str) -> Submission:
    """Stops a pending submission. It becomes failed, so `retry` can resume it."""
    return call(gateway.stub.CancelSubmission, pb.CancelSubmissionRequest(name=SubmissionName(submission_id)))


def deactivate(gateway: Connection, submission_id: str) -> Submission:
    """Takes a submission out of service, and keeps its weights for `redeploy`."""
    return call(gateway.stub.DeactivateSubmission, pb.DeactivateSubmissionRequest(name=SubmissionName(submission_id)))


def redeploy(gateway: Connection, submission_id: str, *, wait: bool = True) -> Submission:
    """Deploys and stress-checks an inactive submission again."""
    record = call(gateway.stub.RedeploySubmission, pb.RedeploySubmissionRequest(name=SubmissionName(submission_id)))
    return wait_submission(gateway, submission_id) if wait else record


def teardown(gateway: Connection, submission_id: str) -> Submission:
    """Removes a submission's deployment and stored weights, unless others use them. The record stays."""
    return call(gateway.stub.TeardownSubmission, pb.TeardownSubmissionRequest(name=SubmissionName(submission_id)))


def export(
    gateway: Connection,
    name: str,
    folder: str | os.PathLike[str],
    *,
    adapter: bool = False,
    on_progress: Report = ignore_progress,
) -> list[File]:
    """Writes the weights of a submission or a job into `folder`. Nothing there is overwritten.

    A job that stopped early gives its last checkpoint. With `adapter`, a job gives only its LoRA adapter.
    """
    from greenroom.client.download import download

    if JobName.matches(name):
        job = jobs.job(gateway, name, brief=True)
        result = job.adapter if adapter else job.artifact
        artifact = job.checkpoints[-1].artifact if job.checkpoints else result
        has_adapter, is_gone = job.spec.lora_rank > 0, False
    else:
        record = get(gateway, name)
        artifact, has_adapter, is_gone = record.artifact, False, record.status == record.STATUS_TORNDOWN
    if adapter and not has_adapter:
        raise BadInput(f"{name} was not trained with LoRA here, so it has no adapter")
    if is_gone or not artifact.digest:
        raise WrongState(f"{name} has no weights to export; `greenroom show {name}` gives its status")
    return download(artifact, Path(folder).expanduser(), gateway.stub, not gateway.is_remote, on_progress)


def _create_submission(
    gateway: Connection, method: Any, request: Any, faults: list[Fault], request_id: str | None, wait: bool
) -> Submission:
    request.request_id, request.developer_uid = request_id or uuid.uuid4().hex, user_name()
    resolve_reward_model(gateway, request.spec)
    request.validate_only |= bool(faults)  # the call then only adds the server's faults to ours
    with raising_all(faults):
        record: Submission = call(method, request, gateway.hub_token())
    return wait_submission(gateway, record.submission_id) if wait and not request.validate_only else record


def resolve_reward_model(gateway: Connection, spec: Spec) -> None:
    """Replaces the folder of a reward model by its absolute path, or for a remote mesh, by its upload's digest."""
    if spec.reward_model in ("", "default", "likelihood"):
        return
    spec.reward_model = resolve(spec.reward_model, "reward_model")
    folder = Path(spec.reward_model)
    if gateway.is_remote and folder.is_absolute() and os.path.isdir(folder):  # noqa: PTH112
        from greenroom.client.upload import upload_classifier

        spec.reward_model = upload_classifier(folder, gateway.stub, gateway.settings)
