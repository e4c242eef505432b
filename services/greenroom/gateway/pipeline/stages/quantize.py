"""Quantizes the weights with the first candidate profile that stays within the KL limit."""

from greenroom.core.errors import WrongState
from greenroom.core.formatting import describe_receipt
from greenroom.formats.profiles import AUTO, canonical, kl_limit, over_limit
from greenroom.gateway.pipeline.stages.base import StageContext
from greenroom.gateway.submissions.states import StageResult
from greenroom.rpc.progress import final_update
from greenroom.v1.quantizer_pb2 import QuantizeRequest


async def run(context: StageContext) -> StageResult:
    record, submission = context.record, context.record.submission
    rejected: list[str] = []
    # Broken weights often quantize badly, and an evaluation should still show what they do. `redeploy` refuses them.
    limit = kl_limit(record.spec)
    is_lenient = record.store_only and canonical(record.spec.profile) != AUTO and not record.spec.HasField("max_kl")
    request = QuantizeRequest(
        source=record.source,
        revision=submission.model_revision,
        holder=submission.submission_id,
        hub_token=context.hub_token,
        memory_bytes=record.quantizing_bytes,
        calibration=record.spec.calibration,
        max_kl=None if is_lenient else limit,
    )
    for profile in record.profiles:
        request.profile = profile
        result = (await final_update(context.host.peers.quantizer.Quantize(request), context.on_progress)).result
        submission.receipt.CopyFrom(result.receipt)
        if not (problem := over_limit(result.receipt, limit)) or is_lenient:
            record.draft.CopyFrom(result.draft)
            submission.profile = profile
            return StageResult(
                "; ".join([describe_receipt(result.receipt), *rejected]), result.cached, warning=problem or ""
            )
        rejected.append(f"not {profile} at KL {result.receipt.kl:.3g}")
    raise WrongState(str(problem))
