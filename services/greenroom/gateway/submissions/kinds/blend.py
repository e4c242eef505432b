"""Blends: submissions that have each turn answered by one of several others, at random."""

from greenroom.core.errors import BadInput, Fault
from greenroom.gateway.submissions import builder, states
from greenroom.gateway.submissions.index import fingerprint_of
from greenroom.v1.gateway_pb2 import CreateBlendRequest
from greenroom.v1.pipeline_pb2 import Case, Member
from greenroom.v1.submission_pb2 import Spec, Submission


def blend_of(members: list[Case], request: CreateBlendRequest) -> Case:
    case = Case(spec=Spec(model_name=request.model_name or None))
    builder.describe(case, "blend", request.developer_uid)
    record = case.submission
    record.submission_type, record.ranking_group = "blend", "blended"
    for field in ("profile", "generation_params", "best_of", "max_input_tokens", "max_output_tokens", "engine"):
        record.ClearField(field)
    record.reward_model = record.reward_used = ""
    for member in members:
        name = member.submission.submission_id
        if member.members:
            raise BadInput.of(Fault("submissions", f"{name} is itself a blend; name its members"))
        states.require(member, "blended", Submission.STATUS_DEPLOYED, Submission.STATUS_INACTIVE)
        settings = builder.predict_request(member.submission)
        case.members.append(
            Member(submission_id=name, fingerprint=fingerprint_of(member), template=member.template, request=settings)
        )
        record.members.append(name)
    builder.skip_foreign_stages(case)
    return case
