"""A background stage that measures the latency curve. Each point is saved, so an interrupted run continues."""

import functools

from greenroom.core.errors import Aborted, WrongState
from greenroom.gateway.pipeline import latency_curve
from greenroom.gateway.pipeline.stages.base import StageContext
from greenroom.gateway.submissions.generation_settings import predict_request
from greenroom.gateway.submissions.states import StageResult, is_current_attempt
from greenroom.rpc.progress import final_update
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.stress_checker_pb2 import RunLoadTestRequest
from greenroom.v1.submission_pb2 import Event, Latency

FIELDS = ("latencies", "throughput_3p7s", "latency_budget_seconds")


async def run(context: StageContext) -> StageResult:
    submission, settings = context.record.submission, context.host.settings
    budget = settings.latency_budget_seconds
    while clients := latency_curve.next_clients(submission.latencies, budget, settings.profile_max_clients):
        request = RunLoadTestRequest(request=predict_request(submission), clients=clients)
        test = (await final_update(context.host.peers.stress_checker.RunLoadTest(request), context.on_progress)).result
        if not test.seconds:
            raise WrongState(f"every request of {clients} clients failed: {test.errors[0]}")
        save = functools.partial(_add_point, context.record, latency_curve.point(clients, test), budget, [*test.errors])
        submission = (await context.submissions.update(submission.submission_id, save)).submission
    if submission.HasField("throughput_3p7s"):
        return StageResult(f"{submission.throughput_3p7s:g} replies a second within {budget:g} s")
    last = submission.latencies[-1]
    why = "requests failed" if last.errors else f"the mean latency is {last.latency_mean:.2f} s"
    return StageResult(f"no throughput at {budget:g} s: with {_clients(last)}, {why}")


def _add_point(at_start: Case, point: Latency, budget: float, errors: list[str], record: Case) -> list[Event]:
    if not is_current_attempt(record, at_start, "profile"):
        raise Aborted("a later run has taken over")
    submission = record.submission
    submission.latencies.append(point)
    submission.latency_budget_seconds = budget
    if (throughput := latency_curve.throughput_at(submission.latencies, budget)) is not None:
        submission.throughput_3p7s = throughput
    figures = f"{_clients(point)}: mean {point.latency_mean:.2f} s, {point.throughput:.2f} replies a second"
    if errors:
        return [Event(stage="profile", level="warning", message=f"{figures}; {len(errors)} failed: {errors[0]}")]
    return [Event(stage="profile", message=figures)]


def _clients(point: Latency) -> str:
    return f"{point.batch_size} client{'s' if point.batch_size > 1 else ''}"
