"""The stages that follow `deployed`. The submission can change under them, so each saves its own results."""

import functools

from greenroom.core.errors import Aborted, WrongState
from greenroom.core.formatting import safety_of
from greenroom.gateway.pipeline import latency_curve
from greenroom.gateway.pipeline.stages import OnProgress, Outcome
from greenroom.gateway.submissions.builder import predict_request
from greenroom.gateway.submissions.index import fingerprint_of
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.submissions.states import is_current
from greenroom.rpc.progress import final_update
from greenroom.rpc.server import Host
from greenroom.v1.arena_pb2 import SafetyReport
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.scorer_pb2 import ScoreSafetyRequest
from greenroom.v1.stress_checker_pb2 import RunLoadTestRequest
from greenroom.v1.submission_pb2 import Event, Latency


class PostDeployStages:
    def __init__(self, host: Host, cases: SubmissionRepository) -> None:
        self._settings, self._peers, self._cases = host.settings, host.peers, cases

    async def family_friendly(self, case: Case, on_progress: OnProgress) -> Outcome:
        requests = [member.request for member in case.members] or [predict_request(case.submission)]
        call = self._peers.scorer.ScoreSafety(ScoreSafetyRequest(fingerprint=fingerprint_of(case), requests=requests))
        update = await final_update(call, on_progress)
        await self._cases.update(case.submission.submission_id, functools.partial(_set_score, update.result))
        found, floor = update.result, self._settings.family_friendly_floor
        is_below = floor is not None and found.score < floor
        warning = f"it is below the floor of {floor}, and stays out of the arena" if is_below else ""
        return Outcome(safety_of(found), update.cached, warning)

    async def profile(self, case: Case, on_progress: OnProgress) -> Outcome:
        """Goes on from the points that the record has."""
        record, budget = case.submission, self._settings.latency_budget_seconds
        while clients := latency_curve.next_clients(record.latencies, budget, self._settings.profile_max_clients):
            request = RunLoadTestRequest(request=predict_request(record), clients=clients)
            test = (await final_update(self._peers.stress_checker.RunLoadTest(request), on_progress)).result
            if not test.seconds:
                raise WrongState(f"every request of {clients} clients failed: {test.errors[0]}")
            change = functools.partial(_add_point, case, latency_curve.point(clients, test), budget, [*test.errors])
            record = (await self._cases.update(record.submission_id, change)).submission
        if record.HasField("throughput_3p7s"):
            return Outcome(f"{record.throughput_3p7s:g} replies a second within {budget:g} s")
        last = record.latencies[-1]
        why = "requests failed" if last.errors else f"the mean latency is {last.latency_mean:.2f} s"
        return Outcome(f"no throughput at {budget:g} s: with {_clients(last)}, {why}")


def _set_score(report: SafetyReport, case: Case) -> None:
    record = case.submission
    record.family_friendly.CopyFrom(report)
    record.family_friendly_score, record.family_friendly_standard_error = report.score, report.standard_error


def _add_point(began: Case, point: Latency, budget: float, errors: list[str], case: Case) -> list[Event]:
    if not is_current(case, began, "profile"):
        raise Aborted("a later run has taken over")
    record = case.submission
    record.latencies.append(point)
    record.latency_budget_seconds = budget
    if (throughput := latency_curve.throughput_at(record.latencies, budget)) is not None:
        record.throughput_3p7s = throughput
    figures = f"{_clients(point)}: mean {point.latency_mean:.2f} s, {point.throughput:.2f} replies a second"
    if errors:
        return [Event(stage="profile", level="warning", message=f"{figures}; {len(errors)} failed: {errors[0]}")]
    return [Event(stage="profile", message=figures)]


def _clients(point: Latency) -> str:
    return f"{point.batch_size} client{'s' if point.batch_size > 1 else ''}"
