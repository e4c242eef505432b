"""Finds or submits the models that a request for an evaluation names, with all their variants."""

import copy
import dataclasses
from typing import NamedTuple

from google.protobuf.field_mask_pb2 import FieldMask

from greenroom.core.errors import BadInput, Fault, NotFound, raise_faults
from greenroom.core.names import JobName, SubmissionName
from greenroom.gateway.auth.authorizer import Authorizer
from greenroom.gateway.submissions import builder
from greenroom.gateway.submissions.kinds.registry import kind_for_model, kind_of
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.submissions.states import require_status
from greenroom.gateway.submitter import Submitter
from greenroom.v1.evaluation_pb2 import CreateEvaluationRequest
from greenroom.v1.gateway_pb2 import CreateSubmissionRequest, ResubmitSubmissionRequest
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Spec, Submission

MAX_CANDIDATES = 64
PLAYABLE = (Submission.STATUS_PENDING, Submission.STATUS_DEPLOYED, Submission.STATUS_INACTIVE)
Model = CreateEvaluationRequest.Model
Variant = CreateEvaluationRequest.Variant


class Entrant(NamedTuple):
    """A model to play. Until it is submitted, its record has no id."""

    record: Case
    name: str  # as the request gave it
    seed: int


@dataclasses.dataclass
class Lineup:
    """Resolves one request. All models are checked before any is submitted."""

    request: CreateEvaluationRequest
    hub_token: str
    submissions: SubmissionRepository
    submitter: Submitter
    authorizer: Authorizer

    async def resolve(self) -> tuple[Entrant | None, list[Entrant]]:
        """The baseline and the candidates. What is new is stored but not deployed, so no user gets to chat with it."""
        request, variants, faults = self.request, self.request.variants or [Variant()], list[Fault]()
        if (count := len(request.candidates) * len(variants)) > MAX_CANDIDATES:
            raise BadInput.of(
                Fault("candidates", f"with their variants there are {count}; the limit is {MAX_CANDIDATES}")
            )
        baseline, candidates = None, []
        if request.HasField("baseline"):
            record = await self._submitted(request.baseline) or await self._new(request.baseline, Variant(), None)
            baseline = Entrant(record, request.baseline.model, request.seed)
        for model in request.candidates:
            for variant in variants:
                try:
                    record = await self._candidate(model, variant, baseline and baseline.record)
                except BadInput as error:
                    prefix = f"{model.model}: " if len(request.candidates) > 1 else ""
                    faults += [Fault(field, prefix + text) for field, text in error.faults_or("model")]
                else:
                    seed = variant.seed if variant.HasField("seed") else request.seed
                    candidates.append(Entrant(record, model.model, seed))
        raise_faults([*dict.fromkeys(faults)])
        baseline = baseline and await self._submit(baseline)
        submitted = [await self._submit(candidate) for candidate in candidates]
        return baseline, [*{(each.record.submission.submission_id, each.seed): each for each in submitted}.values()]

    async def _candidate(self, model: Model, variant: Variant, baseline: Case | None) -> Case:
        if not (parent := await self._submitted(model)):
            return await self._new(model, variant, baseline)
        spec = Spec()
        if not (paths := self._apply_changes(spec, variant)):
            return parent
        changes = ResubmitSubmissionRequest(name=parent.submission.name, spec=spec, update_mask=FieldMask(paths=paths))
        changes.developer_uid = self.request.developer_uid
        await self.authorizer.check_sources(changes)
        return await self._checked(builder.next_version(parent, changes))

    async def _submitted(self, model: Model) -> Case | None:
        """The submission that an id or an alias names. None for any other name."""
        if model.upload or "/" in SubmissionName(model.model).id or "\\" in model.model or JobName.matches(model.model):
            return None
        try:
            record = await self.submissions.get(model.model)
        except NotFound:
            if SubmissionName.matches(model.model):
                raise
            return None  # it may be a Hugging Face repo without an owner, such as gpt2
        require_status(record.submission, "evaluated", *PLAYABLE)
        return record

    async def _new(self, model: Model, variant: Variant, baseline: Case | None) -> Case:
        """The record of a model that has no id. It starts from the baseline's settings."""
        new = CreateSubmissionRequest(model=model.model, upload=model.upload, developer_uid=self.request.developer_uid)
        paths = self._apply_changes(new.spec, variant)
        await self.authorizer.check_sources(new)  # before it has the baseline's reward model, which anyone may use
        if baseline:
            new.spec.CopyFrom(_inherited_spec(baseline, model))
            self._apply_changes(new.spec, variant)
        record = await self.submitter.build(new)
        if baseline and record.spec.HasField("reward_model") and "reward_model" not in paths:
            if baseline.submission.name:
                await self.authorizer.check_inherited_sources(baseline.submission.name)
            builder.inherit_reward_model(record, baseline)
        return await self._checked(record)

    def _apply_changes(self, spec: Spec, variant: Variant) -> list[str]:
        """Applies the request's changes and then the variant's. Returns the paths that they touch."""
        layers = (self.request, variant)
        return [path for layer in layers for path in builder.apply_changes(spec, layer.spec, layer.update_mask)]

    async def _checked(self, record: Case) -> Case:
        await self.submitter.preflight(record, self.hub_token)
        return record

    async def _submit(self, entrant: Entrant) -> Entrant:
        if entrant.record.submission.submission_id:
            return entrant
        record = await self.submissions.find_equal(entrant.record, PLAYABLE)
        return entrant._replace(record=record or await self.submitter.store_only(entrant.record, self.hub_token))


def _inherited_spec(baseline: Case, model: Model) -> Spec:
    kind, spec = kind_for_model(model.upload or model.model), copy.deepcopy(baseline.spec)
    if not isinstance(kind_of(baseline), kind):  # the kinds' defaults differ. Of a blend, its first member counts
        in_effect = copy.deepcopy(kind_of(baseline).predict_requests()[0].generation_params)
        in_effect.ClearField("stopping_words")  # their default follows the model's prompt format
        spec.generation_params.MergeFrom(in_effect)
        spec = kind.portable_settings(spec)
    is_job = JobName.matches(model.model) and not model.upload  # it has the prompt format that it was trained on
    for field in ("model_name", "display_name", *(("formatter", "chat_template_kwargs") if is_job else ())):
        spec.ClearField(field)  # type: ignore[arg-type]
    return spec
