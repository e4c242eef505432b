"""The gateway's API as plain methods."""

import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.field_mask_pb2 import FieldMask

from greenroom.client import models
from greenroom.client.aliases import AliasCalls
from greenroom.client.arena import ArenaCalls
from greenroom.client.calls import Document, as_conversation, pages
from greenroom.client.panels import PanelCalls
from greenroom.client.specs import changed_paths, parse_spec
from greenroom.client.tokens import TokenCalls
from greenroom.core.errors import BadInput, Fault, NotFound, WrongState, refuse
from greenroom.core.names import is_job, job_name, submission_name
from greenroom.core.progress import Report, unreported
from greenroom.rpc.status import translated
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.generation_pb2 import Conversation, Reply, ReplyUpdate
from greenroom.v1.resources_pb2 import File
from greenroom.v1.storage_pb2 import CollectGarbageRequest, Garbage
from greenroom.v1.submission_pb2 import Event, Spec, Submission


class Client(ArenaCalls, AliasCalls, PanelCalls, TokenCalls):
    """Talks to the gateway at `address` or GREENROOM_ADDRESS, or else to the embedded mesh, which it starts.

    Methods return the protos' messages and raise GreenroomError. A submission or a job that fails is no
    error: its record says why.
    """

    def submit(
        self,
        model: models.Model,
        spec: Spec | Document | None = None,
        *,
        wait: bool = True,
        check: bool = False,
        request_id: str | None = None,
        on_upload: Report = unreported,
    ) -> Submission:
        """Takes a Hub repo, a folder, an s3:// URI, an endpoint or a job's result. `check` is the preflight alone."""
        message, faults = parse_spec(spec)
        request = pb.CreateSubmissionRequest(model=models.resolve(model), spec=message, validate_only=check)
        if not self._remote and os.path.isabs(request.model) and not os.path.isdir(request.model):  # noqa: PTH112, PTH117
            refuse([*faults, Fault("model", f"{request.model} is not a folder")])  # a typo, not worth a record
        if self._remote and os.path.isdir(request.model):  # noqa: PTH112
            from greenroom.client.upload import upload

            refuse(faults)
            request.upload = upload(Path(request.model), self.stub, self._settings, on_upload)
            request.model = Path(request.model).name
        return self._create(self.stub.CreateSubmission, request, faults, request_id, wait)

    def resubmit(
        self,
        submission_id: str,
        changes: Spec | Document | None = None,
        *,
        wait: bool = True,
        request_id: str | None = None,
    ) -> Submission:
        """The next version: the same weights, with `changes` to the spec. None there restores a default."""
        message, faults = parse_spec(changes)
        request = pb.ResubmitSubmissionRequest(name=submission_name(submission_id), spec=message)
        if not faults and not isinstance(changes, Spec):
            request.update_mask.CopyFrom(FieldMask(paths=changed_paths(changes or {})))
        return self._create(self.stub.ResubmitSubmission, request, faults, request_id, wait)

    def submit_panel(self, panel_id: str, *, wait: bool = True) -> list[Submission]:
        """The best round of each chain that is done, with the panel's sampling. A repeat makes no new ones."""
        panel, records = self.panel(panel_id), []
        for chain in (chain for chain in panel.chains if chain.status == "done"):
            spec = Spec(generation_params=panel.generation_params, model_name=f"{chain.arm}-round-{chain.best_round}")
            spec.generation_params.ClearField("best_of")
            records.append(self.submit(chain.job_id, spec, wait=False, request_id=f"{chain.job_id}/{chain.best_round}"))
        return [self.wait(record.submission_id) if wait else record for record in records]

    def blend(self, submission_ids: Sequence[str], *, model_name: str = "", wait: bool = True) -> Submission:
        """A submission that has each turn answered by one of these, at random."""
        request = pb.CreateBlendRequest(submissions=submission_ids, model_name=model_name, request_id=uuid.uuid4().hex)
        request.developer_uid = models.developer()
        with translated():
            record = self.stub.CreateBlend(request)
        return self.wait(record.submission_id) if wait else record

    def get(self, submission_id: str) -> Submission:
        with translated():
            return self.stub.GetSubmission(pb.GetSubmissionRequest(name=submission_name(submission_id)))

    def submissions(self, page_size: int = 0) -> Iterator[Submission]:
        """All submissions, newest first."""
        return pages(self.stub.ListSubmissions, pb.ListSubmissionsRequest(page_size=page_size), "submissions")

    def latest(self) -> Submission:
        for submission in self.submissions(page_size=1):
            return submission
        raise NotFound("there are no submissions yet; make one with `greenroom submit MODEL`")

    def watch(
        self, submission_id: str, after_event: int = 0, *, background: bool = False
    ) -> Iterator[pb.WatchSubmissionResponse]:
        """The record and new log lines until it is no longer pending, across a restart of the gateway.

        With `background`, until its background stages have ended too.
        """
        name = submission_name(submission_id)
        request = pb.WatchSubmissionRequest(name=name, after_event=after_event, background=background)
        return self._follow(lambda asked: self.stub.WatchSubmission(asked), request, submission_id)

    def wait(self, submission_id: str, *, background: bool = False) -> Submission:
        *_, last = self.watch(submission_id, background=background)
        return last.submission

    def events(self, submission_id: str) -> Iterator[Event]:
        return pages(self.stub.ListEvents, pb.ListEventsRequest(parent=submission_name(submission_id)), "events")

    def trace(self, submission_id: str) -> pb.Trace:
        """Of a submission, or of a job."""
        name = job_name(submission_id) if is_job(submission_id) else submission_name(submission_id)
        with translated():
            return self.stub.GetTrace(pb.GetTraceRequest(name=f"{name}/trace"))

    def export(
        self,
        name: str,
        folder: str | os.PathLike[str],
        *,
        adapter: bool = False,
        on_progress: Report = unreported,
    ) -> list[File]:
        """Writes a job's result or `adapter`, a stopped job's last checkpoint, or a submission's artifact."""
        from greenroom.client.download import download

        if is_job(name):
            job = self.job(name, brief=True)
            result = job.adapter if adapter else job.artifact
            artifact = job.checkpoints[-1].artifact if job.checkpoints else result
            has_adapter, is_gone = job.spec.lora_rank > 0, False
        else:
            record = self.get(name)
            artifact, has_adapter, is_gone = record.artifact, False, record.status == record.STATUS_TORNDOWN
        if adapter and not has_adapter:
            raise BadInput(f"{name} was not trained with LoRA here, so it has no adapter")
        if is_gone or not artifact.digest:
            raise WrongState(f"{name} has no weights to export; `greenroom show {name}` says where it stands")
        return download(artifact, Path(folder).expanduser(), self.stub, not self._remote, on_progress)

    def retry(self, submission_id: str, *, wait: bool = True) -> Submission:
        with translated():
            request = pb.RetrySubmissionRequest(name=submission_name(submission_id))
            record = self.stub.RetrySubmission(request, metadata=self._credentials())
        return self.wait(submission_id) if wait else record

    def redeploy(self, submission_id: str, *, wait: bool = True) -> Submission:
        with translated():
            record = self.stub.RedeploySubmission(pb.RedeploySubmissionRequest(name=submission_name(submission_id)))
        return self.wait(submission_id) if wait else record

    def cancel(self, submission_id: str) -> Submission:
        with translated():
            return self.stub.CancelSubmission(pb.CancelSubmissionRequest(name=submission_name(submission_id)))

    def deactivate(self, submission_id: str) -> Submission:
        with translated():
            return self.stub.DeactivateSubmission(pb.DeactivateSubmissionRequest(name=submission_name(submission_id)))

    def teardown(self, submission_id: str) -> Submission:
        with translated():
            return self.stub.TeardownSubmission(pb.TeardownSubmissionRequest(name=submission_name(submission_id)))

    def render(
        self, model: models.Model, conversation: Conversation | Document, spec: Spec | Document | None = None
    ) -> pb.RenderedPrompt:
        """The exact prompt, made by the gateway with the model's tokenizer."""
        message, faults = parse_spec(spec)
        refuse(faults)
        request = pb.RenderPromptRequest(
            model=models.resolve(model), spec=message, conversation=as_conversation(conversation)
        )
        with translated():
            return self.stub.RenderPrompt(request, metadata=self._credentials())

    def profile(self, submission_id: str, *, wait: bool = True) -> Submission:
        """Measures the latency curve afresh."""
        with translated():
            record = self.stub.ProfileSubmission(pb.ProfileSubmissionRequest(name=submission_name(submission_id)))
        return self.wait(submission_id, background=True) if wait else record

    def score(self, submission_id: str, *, wait: bool = True) -> Submission:
        """Runs the family_friendly stage again."""
        with translated():
            record = self.stub.ScoreSubmission(pb.ScoreSubmissionRequest(name=submission_name(submission_id)))
        return self.wait(submission_id, background=True) if wait else record

    def chat(self, submission_id: str, conversation: Conversation | Document, *, seed: int | None = None) -> Reply:
        with translated():
            return self.stub.Chat(_chat_request(submission_id, conversation, seed))

    def stream_chat(
        self, submission_id: str, conversation: Conversation | Document, *, seed: int | None = None
    ) -> Iterator[ReplyUpdate]:
        """Every candidate's text as it is made, and then the reply. Closing the iterator frees the work."""
        call = self.stub.StreamChat(_chat_request(submission_id, conversation, seed))
        try:
            with translated():
                yield from call
        finally:
            call.cancel()

    def collect_garbage(self, *, dry_run: bool = False) -> Garbage:
        with translated():
            return self.stub.CollectGarbage(CollectGarbageRequest(dry_run=dry_run))

    def status(self) -> pb.Mesh:
        with translated():
            return self.stub.GetMesh(pb.GetMeshRequest())

    def _create(self, method: Any, request: Any, faults: list[Fault], request_id: str | None, wait: bool) -> Submission:
        request.request_id, request.developer_uid = request_id or uuid.uuid4().hex, models.developer()
        self._locate_reward(request.spec)
        request.validate_only |= bool(faults)  # only to learn the server's faults, and report all together
        try:
            with translated():
                record: Submission = method(request, metadata=self._credentials())
        except BadInput as error:
            refuse(faults + error.faults)
            raise
        refuse(faults)
        return self.wait(record.submission_id) if wait and not request.validate_only else record

    def _locate_reward(self, spec: Spec) -> None:
        if spec.reward_model in ("", "default", "likelihood"):
            return
        spec.reward_model = models.resolve(spec.reward_model, "reward_model")
        if self._remote and (folder := Path(spec.reward_model)).is_absolute() and os.path.isdir(folder):  # noqa: PTH112
            from greenroom.client.upload import upload_classifier

            spec.reward_model = upload_classifier(folder, self.stub, self._settings)


def _chat_request(submission_id: str, conversation: Conversation | Document, seed: int | None) -> pb.ChatRequest:
    request = pb.ChatRequest(name=submission_name(submission_id), seed=None if seed is None else seed % 2**64)
    request.conversation.CopyFrom(as_conversation(conversation))
    return request
