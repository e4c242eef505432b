"""A submission's generation settings: filling in their defaults, and sending them to its predictor."""

from greenroom.core.io.proto_json import field_or_none
from greenroom.prompts.spec import with_defaults
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.submission_pb2 import Submission


def apply_defaults(record: Case, has_chat_template: bool) -> None:
    """Writes the spec's generation settings into the submission, with defaults for those that it leaves out."""
    submission, variables = record.submission, field_or_none(record.spec, "chat_template_kwargs")
    params, formatter = with_defaults(record.spec, has_chat_template)
    submission.generation_params.CopyFrom(params)
    submission.ClearField("formatter")
    submission.ClearField("chat_template_kwargs")
    submission.MergeFrom(Submission(formatter=formatter, chat_template_kwargs=variables))
    submission.best_of = params.best_of
    submission.max_input_tokens, submission.max_output_tokens = params.max_input_tokens, params.max_output_tokens


def predict_request(submission: Submission) -> PredictRequest:
    """A request with the submission's settings and no prompt."""
    return PredictRequest(
        formatter=field_or_none(submission, "formatter"),
        chat_template_kwargs=field_or_none(submission, "chat_template_kwargs"),
        generation_params=submission.generation_params,
        reward=field_or_none(submission, "reward"),
        deployment=submission.deployment,
    )
