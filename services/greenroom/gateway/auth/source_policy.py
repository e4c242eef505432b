"""Checks that a caller may use the folders, buckets and hosts that a request names."""

from pathlib import PurePath

from google.protobuf import json_format
from google.protobuf.message import Message

from greenroom.core.errors import Forbidden
from greenroom.core.settings import Settings
from greenroom.formats.recipe import parse_recipe
from greenroom.gateway.submissions.kinds.registry import kind_for_model
from greenroom.stores.allowed_sources import is_allowed
from greenroom.v1.alias_pb2 import CreateChallengerRequest
from greenroom.v1.evaluation_pb2 import CreateEvaluationRequest
from greenroom.v1.gateway_pb2 import (
    CreateSubmissionRequest,
    RenderPromptRequest,
    ResubmitSubmissionRequest,
    RunArenaRequest,
)
from greenroom.v1.job_pb2 import CreateMergeJobRequest, CreateTrainingJobRequest
from greenroom.v1.panel_pb2 import CreatePanelRequest
from greenroom.v1.pipeline_pb2 import Case


def check(request: Message, settings: Settings, may_read_anything: bool) -> None:
    if isinstance(request, CreateSubmissionRequest) and not request.upload:
        kind_for_model(request.model).require_allowed(request.model, settings)
    if not may_read_anything:
        _require_allowed(_sources_of(request), settings)


def check_inherited(parent: Case, settings: Settings) -> None:
    """Any developer may use a stored artifact. Without one, the parent's sources are read again for this caller."""
    if not parent.submission.artifact.digest:
        _require_allowed([parent.source, parent.spec.reward_model], settings)


def _require_allowed(names: list[str], settings: Settings) -> None:
    for name in names:
        if _is_private(name) and not is_allowed(name, settings):
            advice = "upload it, or have the operator add it to GREENROOM_ALLOWED_SOURCES"
            raise Forbidden(f"{name} is not open to callers of this mesh; {advice}")


def _sources_of(request: Message) -> list[str]:
    """The models that a request makes the mesh read, except those that were uploaded with it."""
    match request:
        case CreateSubmissionRequest():
            return [request.spec.reward_model, *([] if request.upload else [request.model])]
        case ResubmitSubmissionRequest():
            return [request.spec.reward_model]
        case RenderPromptRequest():
            return [request.model]
        case RunArenaRequest() | CreateEvaluationRequest():  # an evaluation's models are checked as they are submitted
            return [_model_of(request.judge)]
        case CreateChallengerRequest():
            return [request.model, _model_of(request.judge)]
        case CreateTrainingJobRequest():
            return [*{request.model} - {*request.uploads}]
        case CreateMergeJobRequest():
            return [*{*parse_recipe(json_format.MessageToDict(request.recipe)).model_names} - {*request.uploads}]
        case CreatePanelRequest():
            judges = [_model_of(objective.judge or objective.name) for objective in request.spec.objectives]
            return [*judges, *{request.spec.model} - {*request.uploads}]
    return []


def _model_of(judge: str) -> str:
    return judge.partition("#")[0]


def _is_private(name: str) -> bool:
    """Whether a source is read with the server's permissions. Every other name is looked up on the Hub."""
    return name.startswith("s3://") or PurePath(name).is_absolute()
