"""The folders, buckets and hosts that a request would have the mesh reach, and whether its caller may."""

from pathlib import PurePath

from google.protobuf import json_format
from google.protobuf.message import Message

from greenroom.core import endpoints
from greenroom.core.errors import Forbidden
from greenroom.core.settings import Settings
from greenroom.formats.recipe import parse_recipe
from greenroom.stores.allowed_sources import is_allowed
from greenroom.v1.alias_pb2 import CreateChallengerRequest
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
    if isinstance(request, CreateSubmissionRequest) and not request.upload and endpoints.is_endpoint(request.model):
        endpoints.allowed(request.model, settings)
    if not may_read_anything:
        _require_open(_named(request), settings)


def check_inherited(parent: Case, settings: Settings) -> None:
    """What has been stored, every developer may export. What has not would be read afresh, for this caller."""
    if not parent.submission.artifact.digest:
        _require_open([parent.source, parent.spec.reward_model], settings)


def _require_open(names: list[str], settings: Settings) -> None:
    for name in names:
        if _is_private(name) and not is_allowed(name, settings):
            advice = "upload it, or have the operator add it to GREENROOM_ALLOWED_SOURCES"
            raise Forbidden(f"{name} is not open to callers of this mesh; {advice}")


def _named(request: Message) -> list[str]:
    """Every model that a request would have opened, less those that came with it."""
    match request:
        case CreateSubmissionRequest():
            return [request.spec.reward_model, *([] if request.upload else [request.model])]
        case ResubmitSubmissionRequest():
            return [request.spec.reward_model]
        case RenderPromptRequest():
            return [request.model]
        case RunArenaRequest():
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
    """Whether it is read with the server's own rights. These are the two that `locate` does not send to the Hub."""
    return name.startswith("s3://") or PurePath(name).is_absolute()
