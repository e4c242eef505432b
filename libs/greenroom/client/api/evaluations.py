"""Evaluations, in which candidates and a baseline play the same scenes and are checked for faults."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from greenroom.client.api.submissions import resolve_reward_model
from greenroom.client.calls import call, pages
from greenroom.client.connection import Connection, user_name
from greenroom.client.models import Model
from greenroom.client.specs import Document
from greenroom.core.names import EvaluationName
from greenroom.core.progress import Report, ignore_progress
from greenroom.rpc.paging import MAX_PAGE
from greenroom.v1 import evaluation_pb2 as pb
from greenroom.v1.evaluation_pb2 import Evaluation, Scene, Transcript
from greenroom.v1.submission_pb2 import Event, Spec


def evaluate(
    gateway: Connection,
    candidates: Model | Sequence[Model],
    baseline: Model | None = None,
    *,
    suite: str | os.PathLike[str] | Iterable[Scene | Document] | None = None,
    limit: int | None = None,
    judge: str = "",
    vary: Document | None = None,
    spec: Spec | Document | None = None,
    samples: int = 1,
    seed: int = 0,
    wait: bool = True,
    on_upload: Report = ignore_progress,
) -> Evaluation:
    """Has each model play the first `limit` scenes of `suite`, and says which candidates beat the baseline.

    A model is a submission's id, an alias, or anything that `submit` takes. `suite` is a file or a list of scenes, and
    the built-in one by default. `spec` changes the candidates' settings. Each candidate is tried with every
    combination of the values in `vary`, such as `{"temperature": [0.7, 1.0], "formatter": ["chatml.yaml", None]}`.
    """
    from greenroom.client.evaluation_requests import build_request

    request = build_request(
        candidates,
        baseline,
        suite=suite,
        limit=limit,
        judge=judge,
        vary=vary,
        spec=spec,
        samples=samples,
        seed=seed,
        is_remote=gateway.is_remote,
    )
    request.developer_uid = user_name()
    for changes in (request.spec, *(variant.spec for variant in request.variants)):
        resolve_reward_model(gateway, changes)
    if gateway.is_remote:
        _upload_folders(gateway, [request.baseline, *request.candidates], on_upload)
    on_upload("checking the models", 0, 0)
    record = call(gateway.stub.CreateEvaluation, request, gateway.hub_token())
    return wait_evaluation(gateway, record.eval_id) if wait else record


def evaluation(gateway: Connection, eval_id: str) -> Evaluation:
    """Returns an evaluation's record, with its verdicts once it has ended."""
    return call(gateway.stub.GetEvaluation, pb.GetEvaluationRequest(name=EvaluationName(eval_id)))


def evaluations(gateway: Connection, page_size: int = 0) -> Iterator[Evaluation]:
    """Yields all evaluations, newest first, without the results of single checks."""
    return pages(gateway.stub.ListEvaluations, pb.ListEvaluationsRequest(page_size=page_size), "evaluations")


def watch_evaluation(gateway: Connection, eval_id: str, after_event: int = 0) -> Iterator[pb.WatchEvaluationResponse]:
    """Like `watch`, while an evaluation runs."""
    request = pb.WatchEvaluationRequest(name=EvaluationName(eval_id), after_event=after_event)
    return gateway.follow(lambda request: gateway.stub.WatchEvaluation(request), request, eval_id)


def wait_evaluation(gateway: Connection, eval_id: str) -> Evaluation:
    """Returns an evaluation's record once it is no longer running."""
    for _ in watch_evaluation(gateway, eval_id):
        pass
    return evaluation(gateway, eval_id)


def evaluation_events(gateway: Connection, eval_id: str) -> Iterator[Event]:
    """Yields an evaluation's log so far, oldest line first."""
    request = pb.ListEvaluationEventsRequest(parent=EvaluationName(eval_id))
    return pages(gateway.stub.ListEvaluationEvents, request, "events")


def transcripts(gateway: Connection, eval_id: str) -> Iterator[Transcript]:
    """Yields each model's replies to each scene, with the checks that they fail. The baseline's come first."""
    request = pb.ListTranscriptsRequest(parent=EvaluationName(eval_id), page_size=MAX_PAGE)
    return pages(gateway.stub.ListTranscripts, request, "transcripts")


def retry_evaluation(gateway: Connection, eval_id: str, *, wait: bool = True) -> Evaluation:
    """Resumes a failed or cancelled evaluation. Its stored replies are not generated again."""
    request = pb.RetryEvaluationRequest(name=EvaluationName(eval_id))
    record = call(gateway.stub.RetryEvaluation, request, gateway.hub_token())
    return wait_evaluation(gateway, eval_id) if wait else record


def cancel_evaluation(gateway: Connection, eval_id: str) -> Evaluation:
    """Stops a running evaluation, and unloads its models. The replies so far stay stored."""
    return call(gateway.stub.CancelEvaluation, pb.CancelEvaluationRequest(name=EvaluationName(eval_id)))


def _upload_folders(gateway: Connection, models: list[pb.CreateEvaluationRequest.Model], report: Report) -> None:
    """Each upload is named by its folder, and where two folders have the same name, by their parents too."""
    from greenroom.client.upload import upload

    local = [model for model in models if os.path.isdir(model.model)]  # noqa: PTH112
    digests = dict.fromkeys((Path(model.model) for model in local), "")
    for model in local:
        folder = Path(model.model)
        model.upload = digests[folder] = digests[folder] or upload(folder, gateway.stub, gateway.settings, report)
        is_ambiguous = sum(other.name == folder.name for other in digests) > 1
        model.model = f"{folder.parent.name}/{folder.name}" if is_ambiguous else folder.name
