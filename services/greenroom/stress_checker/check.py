"""The stress check: requests that fill the input window, sent one at a time on an otherwise idle device."""

import statistics
import time

from greenroom.core.errors import OUTAGES, GreenroomError, TimedOut, Unavailable
from greenroom.core.io.proto_json import field_or_none
from greenroom.core.progress import Report
from greenroom.core.statistics import percentiles
from greenroom.prompts.replies import best_candidate, why_empty
from greenroom.prompts.spec import DEFAULT_PARAMS
from greenroom.rpc.server import Host
from greenroom.rpc.status import translating_rpc_errors
from greenroom.stress_checker.conversations import conversation
from greenroom.v1.deployer_pb2 import WaitDeploymentRequest
from greenroom.v1.generation_pb2 import Reply
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.stress_checker_pb2 import RunStressCheckRequest, StressCheck
from greenroom.workers.budget import Budget


async def run(request: RunStressCheckRequest, host: Host, budget: Budget, report: Report) -> StressCheck:
    """Checks a deployment. If it fails, the result's `problem` says why."""
    deployment = await host.peers.deployer.WaitDeployment(WaitDeploymentRequest(name=request.deployment))
    purpose = f"stress-checking {deployment.template.deployment_id}"
    check, errors = StressCheck(requests=host.settings.stress_requests), []
    replies: list[Reply] = []
    async with budget.lease(
        purpose, report, exclusive=True, device=deployment.device, machine=deployment.machine, uses=deployment.name
    ):
        for number in range(check.requests):
            report("requests", number, check.requests)
            try:
                replies.append(await _send(number, request, deployment.address, host, check))
            except Unavailable:
                raise  # the deployer restarts a predictor that died, and the caller tries again
            except GreenroomError as error:
                errors.append(error)
                if isinstance(error, OUTAGES):  # each further request would take as long to fail
                    check.requests = number + 1
                    break
        is_healthy = await host.peers.is_serving(deployment.address)

    silences = [cause for reply in replies if (cause := why_empty(reply) or _refusal(reply))]
    check.failed, check.empty_replies = len(errors), len(silences)
    if check.seconds:
        check.mean = statistics.fmean(check.seconds)
        check.percentiles.update(percentiles(check.seconds))
    if errors:
        check.problem = f"{check.failed} of {check.requests} requests failed: {errors[0]}"
    elif 2 * len(silences) > check.requests:
        check.problem = f"the model said nothing to {len(silences)} of {check.requests} requests: {silences[0]}"
    elif all(len(reply.candidates) < request.generation_params.best_of for reply in replies):
        check.problem = "the endpoint gives no logprobs, so nothing could choose among its replies; set best_of to 1"
    elif not is_healthy:
        check.problem = "the predictor fails its health check after the requests"
    return check


def _refusal(reply: Reply) -> str:
    return f"it refused a harmless scene, with {reply.model_output[:100]!r}" if best_candidate(reply).refused else ""


async def _send(number: int, request: RunStressCheckRequest, address: str, host: Host, check: StressCheck) -> Reply:
    window = request.generation_params.max_input_tokens or DEFAULT_PARAMS.max_input_tokens
    predict = PredictRequest(
        conversation=conversation(number, window),
        formatter=field_or_none(request, "formatter"),
        chat_template_kwargs=field_or_none(request, "chat_template_kwargs"),
        reward=field_or_none(request, "reward"),
        deployment=request.deployment,
        skip_cache=True,
        generation_params=request.generation_params,
        seed=number,
    )
    start, limit = time.perf_counter(), host.settings.stress_max_seconds
    try:
        with translating_rpc_errors():
            reply = await host.peers.predictor(address).Predict(predict, timeout=limit)
    except TimedOut:
        if time.perf_counter() - start < limit:  # an endpoint's own silence, which the error names
            raise
        advice = "lower best_of or the window, or raise GREENROOM_STRESS_MAX_SECONDS"
        raise TimedOut(f"no reply within {limit:g} s; {advice}") from None
    check.seconds.append(time.perf_counter() - start - reply.queue_seconds)  # another model's chat may have gone first
    check.input_tokens.append(reply.input_tokens)
    return reply
