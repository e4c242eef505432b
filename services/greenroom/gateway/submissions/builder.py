"""Making a submission's record. Nothing here does input or output."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from greenroom.core import endpoints, names
from greenroom.core.errors import BadInput, Fault
from greenroom.core.io.proto_json import given, is_ours
from greenroom.formats.profiles import canonical
from greenroom.gateway.submissions.states import STAGES
from greenroom.prompts.spec import LIKELIHOOD, OWN_ENGINE, with_defaults
from greenroom.stores.source import locate, short_name
from greenroom.v1.gateway_pb2 import CreateSubmissionRequest, ResubmitSubmissionRequest
from greenroom.v1.job_pb2 import Job
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.submission_pb2 import Spec, Stage, Submission

OF_BLENDS = ("store", "deploy", "family_friendly")  # the first two hold its members' artifacts and deployments
NOT_OF_ENDPOINTS = ("quantize", "store")


def first_version(request: CreateSubmissionRequest, job: Job | None = None) -> Case:
    """A model that `job` has made is served with the formatter or the thinking that it was trained on, by default."""
    stored = job.artifact.digest if job else request.upload
    source, revision = (stored, "") if stored else _located(request.model)
    case = Case(source=source, requested_revision=revision, spec=request.spec)
    if job and not case.spec.HasField("formatter"):
        trained = Spec(formatter=given(job.spec, "formatter"), chat_template_kwargs=given(job, "chat_template_kwargs"))
        trained.MergeFrom(case.spec)
        case.spec.CopyFrom(trained)
    describe(case, job.model_name if job else request.model if stored else source, request.developer_uid)
    case.submission.lineage.extend([*job.lineage, job.job_id] if job else [])
    return case


def _located(model: str) -> tuple[str, str]:
    return (str(endpoints.parse(model)), "") if endpoints.is_endpoint(model) else locate(model)


def take_reward(case: Case, job: Job) -> None:
    """A reward model that was trained here reads replies as it did then, unless the spec says otherwise."""
    case.reward_source, case.reward_revision = job.artifact.digest, job.artifact.digest.removeprefix("sha256:")
    if not case.spec.HasField("reward_formatter"):
        case.spec.MergeFrom(Spec(reward_formatter=given(job.spec, "formatter")))
    if not case.spec.HasField("reward_max_input_tokens"):
        case.spec.MergeFrom(Spec(reward_max_input_tokens=given(job.spec, "max_length")))


def next_version(parent: Case, request: ResubmitSubmissionRequest) -> Case:
    earlier = parent.submission
    if parent.members:
        raise BadInput(f"{earlier.submission_id} is a blend; resubmit its members, and blend them again")
    case = Case(
        source=parent.source, requested_revision=earlier.model_revision or parent.requested_revision, spec=parent.spec
    )
    mask = FieldMask(paths=request.update_mask.paths or _set_paths(request.spec))
    if not mask.IsValidForDescriptor(Spec.DESCRIPTOR):
        raise BadInput.of(Fault("update_mask", f"{', '.join(mask.paths)} are not all fields of a spec"))
    for path in mask.paths:
        _take(request.spec, case.spec, path.split("."))
    describe(case, earlier.model_repo, request.developer_uid or earlier.developer_uid)
    case.submission.lineage.extend([*earlier.lineage, earlier.submission_id])
    if case.submission.profile == earlier.profile or not {"profile", "max_kl", "calibration"} & set(mask.paths):
        case.inherited_artifact = earlier.artifact.digest
    if parent.reward_revision and "reward_model" not in mask.paths:
        case.reward_source, case.reward_revision = parent.reward_source, parent.reward_revision
        case.submission.reward.artifact_digest = earlier.reward.artifact_digest
    return case


def _set_paths(message: Message, prefix: str = "") -> Iterator[str]:
    for field, value in message.ListFields():
        yield from (
            _set_paths(value, f"{prefix}{field.name}.")
            if is_ours(field) and not field.is_repeated
            else [prefix + field.name]
        )


def _take(changes: Message, spec: Message, path: list[str]) -> None:
    # FieldMask.MergeMessage would turn an unset field into a set zero.
    name, *rest = path
    if rest:
        _take(getattr(changes, name), getattr(spec, name), rest)
        return
    spec.ClearField(name)
    if any(field.name == name for field, _ in changes.ListFields()):
        spec.MergeFrom(type(spec)(**{name: getattr(changes, name)}))


def describe(case: Case, repo: str, developer: str) -> None:
    now = datetime.now(UTC)
    record = Submission(
        status=Submission.STATUS_PENDING,
        developer_uid=developer,
        us_pacific_date=pacific_date(now),
        model_repo=repo,
        language_model=repo,
        model_group=names.model_group(repo),
        submission_type="basic",
        ranking_group="single",
        profile=canonical(case.spec.profile),
        reward_model=case.spec.reward_model or "default",
        reward_used=LIKELIHOOD,
        engine=case.spec.engine or OWN_ENGINE,
        stages=[Stage(name=name, status=Stage.STATUS_PENDING) for name in STAGES],
        trace_id=os.urandom(16).hex(),
    )
    for time in (record.timestamp, record.create_time, record.update_time):
        time.FromDatetime(now)
    case.MergeFrom(Case(submission=record, root_span_id=os.urandom(8).hex(), run=1))
    fill_in_settings(case, has_chat_template=True)  # until preflight has seen the tokenizer
    if endpoints.is_endpoint(case.source):
        case.submission.submission_type, case.submission.profile, case.submission.engine = "endpoint", "", ""
        skip_foreign_stages(case)


def has_stage(case: Case, name: str) -> bool:
    return name in OF_BLENDS if case.members else not (endpoints.is_endpoint(case.source) and name in NOT_OF_ENDPOINTS)


def skip_foreign_stages(case: Case) -> None:
    for row in case.submission.stages:
        if not has_stage(case, row.name):
            row.MergeFrom(Stage(status=Stage.STATUS_DONE, cached=True, seconds=0))


def pacific_date(moment: datetime) -> str:
    return moment.astimezone(ZoneInfo("America/Los_Angeles")).date().isoformat()


def fill_in_settings(case: Case, has_chat_template: bool) -> None:
    record = case.submission
    params, formatter = with_defaults(case.spec, has_chat_template)
    if endpoints.is_endpoint(case.source):  # each candidate is a request there, and not all of them know top_k
        params.best_of, params.top_k = case.spec.generation_params.best_of or 1, case.spec.generation_params.top_k
    record.generation_params.CopyFrom(params)
    record.ClearField("formatter")
    record.ClearField("chat_template_kwargs")
    record.MergeFrom(Submission(formatter=formatter, chat_template_kwargs=given(case.spec, "chat_template_kwargs")))
    record.best_of = params.best_of
    record.max_input_tokens, record.max_output_tokens = params.max_input_tokens, params.max_output_tokens


def slug_of(case: Case) -> str:
    if endpoints.is_endpoint(case.source):
        outside = endpoints.parse(case.submission.model_repo)
        return names.slug(outside.model or outside.host)
    return names.slug(short_name(case.submission.model_repo))


def identify(case: Case, version: int) -> None:
    record = case.submission
    record.submission_id = f"{slug_of(case)}_v{version}"
    record.name = names.submission_name(record.submission_id)
    record.model_name = case.spec.model_name or record.submission_id
    record.display_name = case.spec.display_name or record.model_name


def predict_request(record: Submission) -> PredictRequest:
    """With the submission's settings, and no prompt yet."""
    return PredictRequest(
        formatter=given(record, "formatter"),
        chat_template_kwargs=given(record, "chat_template_kwargs"),
        generation_params=record.generation_params,
        reward=given(record, "reward"),
        deployment=record.deployment,
    )


def deployment_holders(case: Case) -> list[str]:
    """A holder has one deployment, so a blend has a holder for each member."""
    own = case.submission.submission_id
    return [f"{own}/{member.submission_id}" for member in case.members] or [own]
