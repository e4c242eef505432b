"""The list of the stages.

A new pipeline stage goes after the others, because stored workflows depend on their order. A new background stage
starts automatically only if the setting `background_stages` names it.
"""

from greenroom.gateway.pipeline.stages import by_kind, family_friendly, profile, quantize, stress_check
from greenroom.gateway.pipeline.stages.base import StageDefinition
from greenroom.gateway.submissions.kinds.registry import kind_of
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Stage

_ALL = (
    StageDefinition("preflight", by_kind.preflight),
    StageDefinition("quantize", quantize.run),
    StageDefinition("store", by_kind.store, retry_from="quantize"),  # it may have discarded a damaged shard
    StageDefinition("template", by_kind.template),
    StageDefinition("deploy", by_kind.deploy),
    StageDefinition("stress_check", stress_check.run, retry_from="deploy"),  # a failure releases the deployment
    StageDefinition("family_friendly", family_friendly.run, is_background=True, result_fields=family_friendly.FIELDS),
    StageDefinition("profile", profile.run, is_background=True, result_fields=profile.FIELDS),
)
STAGES = {stage.name: stage for stage in _ALL}
PIPELINE = [stage.name for stage in _ALL if not stage.is_background]


def pipeline_of(record: Case) -> list[str]:
    """The names of the stages that a submission goes through."""
    return PIPELINE[: PIPELINE.index("deploy")] if record.store_only else PIPELINE


def add_pipeline_stages(record: Case) -> None:
    """Lists the pipeline in a new record. Stages that its kind does not have count as done."""
    for name in pipeline_of(record):
        if kind_of(record).has_stage(name):
            record.submission.stages.add(name=name, status=Stage.STATUS_PENDING)
        else:
            record.submission.stages.add(name=name, status=Stage.STATUS_DONE, cached=True, seconds=0)
