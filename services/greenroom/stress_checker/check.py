"""Sending the requests, and judging how they went."""

import statistics
import time

from greenroom.core.documents import given
from greenroom.core.errors import GreenroomError, TimedOut, Unavailable
from greenroom.core.reports import Report
from greenroom.core.statistics import percentiles
from greenroom.prompts.spec import DEFAULT_PARAMS
from greenroom.rpc.server import Host
from greenroom.rpc.status import translated
from greenroom.stress_checker.conversations import conversation
from greenroom.v1.deployer_pb2 import WaitDeploymentRequest
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.stress_checker_pb2 import RunStressCheckRequest, StressCheck
from greenroom.workers.budget import Budget


async def run(request: RunStressCheckRequest, host: Host, budget: Budget, report: Report) -> StressCheck:
    deployment = await host.peers.deployer.WaitDeployment(WaitDeploymentRequest(name=request.deployment))
    purpose = f"stress-checking {deployment.template.deployment_id}"
    check, errors = StressCheck(requests=host.settings.stress_requests), []
    async with budget.lease(
        purpose, report, exclusive=True, device=deployment.device, machine=deployment.machine, uses=deployment.name
    ):
        for number in range(check.requests):
            report("requests", number, check.requests)
            try:
                await _send(number, request, deployment.address, host, check)
            except Unavailable:
                raise  # the deployer restarts a predictor that died, and the caller tries again
            except GreenroomError as error:
                errors.append(error)
        is_healthy = await host.peers.is_serving(deployment.address)

    check.failed = len(errors)
    if check.seconds:
        check.mean = statistics.fmean(check.seconds)
        check.percentiles.update(percentiles(check.seconds))
    if errors:
        check.problem = f"{check.failed} of {check.requests} requests failed: {errors[0]}"
    elif not is_healthy:
        check.problem = "the predictor fails its health check after the requests"
    return check


async def _send(number: int, request: RunStressCheckRequest, address: str, host: Host, check: StressCheck) -> None:
    window = request.generation_params.max_input_tokens or DEFAULT_PARAMS.max_input_tokens
    predict = PredictRequest(
        conversation=conversation(number, window),
        formatter=given(request, "formatter"),
        reward=given(request, "reward"),
        deployment=request.deployment,
        skip_cache=True,
        generation_params=request.generation_params,
        seed=number,
    )
    start, limit = time.perf_counter(), host.settings.stress_max_seconds
    try:
        with translated():
            reply = await host.peers.predictor(address).Predict(predict, timeout=limit)
    except TimedOut:
        advice = "lower best_of or the window, or raise GREENROOM_STRESS_MAX_SECONDS"
        raise TimedOut(f"no reply within {limit:g} s; {advice}") from None
    check.seconds.append(time.perf_counter() - start - reply.queue_seconds)  # another model's chat may have gone first
    check.input_tokens.append(reply.input_tokens)
    check.empty_replies += not reply.model_output.strip()
