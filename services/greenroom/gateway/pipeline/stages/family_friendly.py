"""A background stage that measures the share of a submission's replies that are family friendly."""

from greenroom.core.formatting import describe_safety
from greenroom.gateway.pipeline.stages.base import StageContext
from greenroom.gateway.submissions.kinds.registry import kind_of
from greenroom.gateway.submissions.states import StageResult
from greenroom.rpc.progress import final_update
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.scorer_pb2 import ScoreSafetyRequest

FIELDS = ("family_friendly", "family_friendly_score", "family_friendly_standard_error")


async def run(context: StageContext) -> StageResult:
    def save(record: Case) -> None:
        record.submission.family_friendly.CopyFrom(report)
        record.submission.family_friendly_score = report.score
        record.submission.family_friendly_standard_error = report.standard_error

    kind, floor = kind_of(context.record), context.host.settings.family_friendly_floor
    request = ScoreSafetyRequest(fingerprint=kind.fingerprint(), requests=kind.predict_requests())
    response = await final_update(context.host.peers.scorer.ScoreSafety(request), context.on_progress)
    report = response.result
    await context.submissions.update(context.record.submission.submission_id, save)
    is_below = floor is not None and report.score < floor
    warning = f"it is below the floor of {floor}, and stays out of the arena" if is_below else ""
    return StageResult(describe_safety(report), response.cached, warning)
