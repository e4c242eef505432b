"""Sends a few requests to the new deployment, and fails the submission if it is unhealthy."""

from greenroom.core.errors import WrongState
from greenroom.core.io.proto_json import field_or_none
from greenroom.gateway.pipeline.stages.base import StageContext
from greenroom.gateway.submissions.states import StageResult
from greenroom.rpc.progress import final_update
from greenroom.v1.stress_checker_pb2 import RunStressCheckRequest


async def run(context: StageContext) -> StageResult:
    submission, check = context.record.submission, context.record.submission.stress_check
    request = RunStressCheckRequest(
        deployment=submission.deployment,
        formatter=field_or_none(submission, "formatter"),
        chat_template_kwargs=field_or_none(submission, "chat_template_kwargs"),
        reward=field_or_none(submission, "reward"),
        generation_params=submission.generation_params,
    )
    call = context.host.peers.stress_checker.RunStressCheck(request)
    check.CopyFrom((await final_update(call, context.on_progress)).result)
    if check.HasField("problem"):
        raise WrongState(check.problem)
    summary = f"{check.requests} requests, mean {check.mean:.2f} s, 90th percentile {check.percentiles['90']:.2f} s"
    warning = f"{check.empty_replies} replies had nothing in them; check the formatter and the stopping words"
    return StageResult(summary, warning=warning if check.empty_replies else "")
