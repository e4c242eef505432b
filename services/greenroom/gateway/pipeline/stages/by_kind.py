"""The stages whose work depends on the kind of submission: preflight, store, template and deploy."""

from greenroom.core.formatting import byte_size
from greenroom.gateway.pipeline.stages.base import StageContext
from greenroom.gateway.submissions.kinds.registry import kind_of
from greenroom.gateway.submissions.states import StageResult
from greenroom.rpc.progress import final_update
from greenroom.v1.deployer_pb2 import CreateDeploymentRequest
from greenroom.v1.storage_pb2 import HoldArtifactRequest


async def preflight(context: StageContext) -> StageResult:
    record, host = context.record, context.host
    if record.source.startswith("sha256:"):  # an upload, which `retry` and `resubmit` will need again
        request = HoldArtifactRequest(digest=record.source, holder=record.submission.submission_id)
        await host.peers.storage.HoldArtifact(request)
    return await kind_of(record).preflight(host.settings, context.devices, context.hub_token)


async def store(context: StageContext) -> StageResult:
    return await kind_of(context.record).store(context.host, context.hub_token)


async def template(context: StageContext) -> StageResult:
    rendered = await context.host.peers.deployer.RenderTemplate(kind_of(context.record).template_request())
    context.record.template.CopyFrom(rendered)
    detail = "a relay" if rendered.endpoint else f"about {byte_size(rendered.memory_bytes)} of memory"
    return StageResult(f"{rendered.deployment_id}, {detail}")


async def deploy(context: StageContext) -> StageResult:
    kind, submission, responses = kind_of(context.record), context.record.submission, []
    for holder, rendered in kind.templates().items():
        call = context.host.peers.deployer.CreateDeployment(CreateDeploymentRequest(template=rendered, holder=holder))
        responses.append(await final_update(call, context.on_progress))
    result = kind.set_deployments(responses)
    gpus = [device for device in context.devices if device.kind == "cuda" and device.name == submission.device]
    submission.gpu_counts.clear()
    submission.gpu_counts.update({gpu.description: 1 for gpu in gpus})
    return result
