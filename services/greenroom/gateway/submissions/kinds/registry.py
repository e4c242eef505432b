"""The list of the kinds of submission."""

from greenroom.gateway.submissions.kinds.base import SubmissionKind
from greenroom.gateway.submissions.kinds.blend import Blend
from greenroom.gateway.submissions.kinds.endpoint import Endpoint
from greenroom.gateway.submissions.kinds.weights import Weights
from greenroom.v1.pipeline_pb2 import Case

KINDS: dict[str, type[SubmissionKind]] = {kind.submission_type: kind for kind in (Weights, Endpoint, Blend)}


def kind_of(record: Case) -> SubmissionKind:
    return KINDS.get(record.submission.submission_type, Weights)(record)


def kind_for_model(model: str) -> type[SubmissionKind]:
    """The kind for the `model` of a request. What no other kind accepts is taken for weights."""
    return next((kind for kind in KINDS.values() if kind.accepts(model)), Weights)
