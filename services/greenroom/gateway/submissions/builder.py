"""Builds the record of a new submission. Nothing here does input or output."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from greenroom.core import names
from greenroom.core.errors import BadInput, Fault, WrongState
from greenroom.core.io.proto_json import field_or_none, is_submessage
from greenroom.gateway.submissions.kinds.base import SubmissionKind
from greenroom.gateway.submissions.kinds.blend import Blend
from greenroom.gateway.submissions.kinds.registry import kind_for_model, kind_of
from greenroom.gateway.submissions.states import require_status
from greenroom.v1.gateway_pb2 import CreateBlendRequest, CreateSubmissionRequest, ResubmitSubmissionRequest
from greenroom.v1.job_pb2 import Job
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Spec, Submission


def first_version(request: CreateSubmissionRequest, job: Job | None = None) -> Case:
    """The result of a `job` defaults to the formatter and the chat template variables that it was trained with."""
    digest = job.artifact.digest if job else request.upload
    kind = kind_for_model(digest or request.model)
    source, revision = (digest, "") if digest else kind.locate(request.model)
    record = Case(source=source, requested_revision=revision, spec=request.spec)
    if job and not record.spec.HasField("formatter"):
        trained = Spec(
            formatter=field_or_none(job.spec, "formatter"),
            chat_template_kwargs=field_or_none(job, "chat_template_kwargs"),
        )
        trained.MergeFrom(record.spec)
        record.spec.CopyFrom(trained)
    _initialize(record, kind, job.model_name if job else request.model if digest else source, request.developer_uid)
    record.submission.lineage.extend([*job.lineage, job.job_id] if job else [])
    return record


def next_version(parent: Case, request: ResubmitSubmissionRequest) -> Case:
    """The parent's weights with the request's changes. Artifacts that the changes do not affect are reused."""
    earlier, kind = parent.submission, kind_of(parent)
    if refusal := kind.refusal("resubmit"):
        raise BadInput(refusal)
    revision = earlier.model_revision or parent.requested_revision
    record = Case(source=parent.source, requested_revision=revision, spec=parent.spec)
    paths = apply_changes(record.spec, request.spec, request.update_mask)
    _initialize(record, type(kind), earlier.model_repo, request.developer_uid or earlier.developer_uid)
    record.submission.lineage.extend([*earlier.lineage, earlier.submission_id])
    if record.submission.profile == earlier.profile or not {"profile", "max_kl", "calibration"} & set(paths):
        record.inherited_artifact = earlier.artifact.digest
    if "reward_model" not in paths:
        inherit_reward_model(record, parent)
    return record


def apply_changes(spec: Spec, changes: Spec, update_mask: FieldMask) -> list[str]:
    """Copies the masked fields of `changes` into `spec`, or without a mask all that are set. Returns their paths."""
    mask = FieldMask(paths=update_mask.paths or _set_paths(changes))
    if not mask.IsValidForDescriptor(Spec.DESCRIPTOR):
        raise BadInput.of(Fault("update_mask", f"{', '.join(mask.paths)} are not all fields of a spec"))
    for path in mask.paths:
        _copy_field(changes, spec, path.split("."))
    return [*mask.paths]


def blend(members: list[Case], request: CreateBlendRequest) -> Case:
    record = Case(spec=Spec(model_name=request.model_name or None))
    for member in members:
        if refusal := (kind := kind_of(member)).refusal("blend"):
            raise BadInput.of(Fault("submissions", refusal))
        require_status(member.submission, "blended", Submission.STATUS_DEPLOYED, Submission.STATUS_INACTIVE)
        if member.store_only:
            name = member.submission.submission_id
            raise WrongState(f"{name} has never passed a stress check; `greenroom redeploy {name}` runs one")
        record.members.add(
            submission_id=member.submission.submission_id,
            fingerprint=kind.fingerprint(),
            template=member.template,
            request=kind.predict_requests()[0],
        )
    _initialize(record, Blend, "blend", request.developer_uid)
    return record


def inherit_reward_model(record: Case, parent: Case) -> None:
    if parent.reward_revision:
        record.reward_source, record.reward_revision = parent.reward_source, parent.reward_revision
        record.submission.reward.artifact_digest = parent.submission.reward.artifact_digest


def use_trained_reward_model(record: Case, job: Job) -> None:
    """The reward model defaults to the formatter and the input length that it was trained with."""
    record.reward_source, record.reward_revision = job.artifact.digest, job.artifact.digest.removeprefix("sha256:")
    if not record.spec.HasField("reward_formatter"):
        record.spec.MergeFrom(Spec(reward_formatter=field_or_none(job.spec, "formatter")))
    if not record.spec.HasField("reward_max_input_tokens"):
        record.spec.MergeFrom(Spec(reward_max_input_tokens=field_or_none(job.spec, "max_length")))


def pacific_date(moment: datetime) -> str:
    return moment.astimezone(ZoneInfo("America/Los_Angeles")).date().isoformat()


def _initialize(record: Case, kind: type[SubmissionKind], repo: str, developer: str) -> None:
    now = datetime.now(UTC)
    submission = Submission(
        status=Submission.STATUS_PENDING,
        developer_uid=developer,
        us_pacific_date=pacific_date(now),
        model_repo=repo,
        language_model=repo,
        model_group=names.model_group(repo),
        submission_type=kind.submission_type,
        ranking_group="single",
        trace_id=os.urandom(16).hex(),
    )
    for time in (submission.timestamp, submission.create_time, submission.update_time):
        time.FromDatetime(now)
    record.MergeFrom(Case(submission=submission, root_span_id=os.urandom(8).hex(), run=1))
    kind(record).initialize()


def _set_paths(message: Message, prefix: str = "") -> Iterator[str]:
    for field, value in message.ListFields():
        yield from (
            _set_paths(value, f"{prefix}{field.name}.")
            if is_submessage(field) and not field.is_repeated
            else [prefix + field.name]
        )


def _copy_field(changes: Message, spec: Message, path: list[str]) -> None:
    """Unlike FieldMask.MergeMessage, it leaves an unset field unset, and does not make it a zero."""
    name, *rest = path
    if rest:
        _copy_field(getattr(changes, name), getattr(spec, name), rest)
        return
    spec.ClearField(name)
    if any(field.name == name for field, _ in changes.ListFields()):
        spec.MergeFrom(type(spec)(**{name: getattr(changes, name)}))
