"""GatewayService."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from greenroom.core.db.database import Database
from greenroom.core.endpoints import is_endpoint
from greenroom.core.errors import Unavailable, refuse
from greenroom.core.io.proto_json import given
from greenroom.core.names import fingerprint, is_job, root_span_id
from greenroom.gateway import mesh_status
from greenroom.gateway.api.aliases import AliasMethods
from greenroom.gateway.api.tokens import TokenMethods
from greenroom.gateway.api.uploads import UploadMethods
from greenroom.gateway.auth.authorizer import Authorizer
from greenroom.gateway.auth.token_repository import TokenRepository
from greenroom.gateway.http import all_routes
from greenroom.gateway.submissions import builder, states
from greenroom.gateway.submissions.kinds.blend import blend_of
from greenroom.gateway.submissions.preflight import faults_of, own_faults
from greenroom.gateway.submissions.prompt_preview import PromptPreviews
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.prompts.spec import reward_source
from greenroom.protocols.server import serving_http
from greenroom.rpc.jobs import finished_job
from greenroom.rpc.policy import hub_token, paged
from greenroom.rpc.server import Host, Service
from greenroom.stores.store import open_store
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1 import gateway_pb2_grpc as stubs
from greenroom.v1.generation_pb2 import Reply, ReplyUpdate
from greenroom.v1.job_pb2 import GetJobRequest
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.submission_pb2 import Event, Span, Stage, Submission
from greenroom.workers.budget import Budget
from greenroom.workers.devices import Hardware, working_hardware

SETTLE_SECONDS = 30


class Gateway(AliasMethods, TokenMethods, UploadMethods, stubs.GatewayServiceServicer):
    def __init__(self, host: Host, database: Database, hardware: Hardware, budget: Budget) -> None:
        super().__init__(
            host, SubmissionRepository(database, open_store(host.settings.store_uri, host.settings)), hardware
        )
        self._hardware, self._budget, self.http_url = hardware, budget, ""
        self._tokens, self._previews = TokenRepository(database), PromptPreviews(host.settings)
        self.gate = Authorizer(host, self._cases, self._tokens)

    async def CreateSubmission(self, request: pb.CreateSubmissionRequest, context: Any) -> Submission:
        is_trained = is_job(request.model) and not request.upload
        job = await finished_job(self._host.peers, request.model, "model") if is_trained else None
        return await self._submit(builder.first_version(request, job), request, context)

    async def ResubmitSubmission(self, request: pb.ResubmitSubmissionRequest, context: Any) -> Submission:
        return await self._submit(builder.next_version(await self._cases.get(request.name), request), request, context)

    async def CreateBlend(self, request: pb.CreateBlendRequest, context: Any) -> Submission:
        blend = blend_of([await self._cases.get(name) for name in request.submissions], request)
        request_hash = fingerprint(request.SerializeToString(deterministic=True))
        return (await self.lifecycle.create(blend, request.request_id, request_hash, "")).submission

    async def _submit(
        self, case: Case, request: pb.CreateSubmissionRequest | pb.ResubmitSubmissionRequest, context: Any
    ) -> Submission:
        settings, token = self._host.settings, hub_token(context)
        reward = reward_source(case.spec, settings)
        if is_job(reward) and not (case.reward_revision or is_endpoint(case.source)):
            builder.take_reward(case, await finished_job(self._host.peers, reward, "reward_model"))
        if (faults := own_faults(case, settings)) or request.validate_only:
            try:
                faults = await faults_of(case, settings, self._hardware.devices, token)
            except Unavailable:
                refuse(faults)
                raise
            refuse(faults)
            states.stage(case, "preflight").MergeFrom(Stage(status=Stage.STATUS_DONE, attempts=1))
            return case.submission
        request_hash = fingerprint(request.SerializeToString(deterministic=True))
        return (await self.lifecycle.create(case, request.request_id, request_hash, token)).submission

    async def GetSubmission(self, request: pb.GetSubmissionRequest, context: Any) -> Submission:
        return await self._record(await self._cases.get(request.name))

    async def ListSubmissions(self, request: pb.ListSubmissionsRequest, context: Any) -> pb.ListSubmissionsResponse:
        cases, token = await paged(request, self._cases.newest)
        rated = await self._ratings.rated(*(case.submission for case in cases))
        return pb.ListSubmissionsResponse(submissions=rated, next_page_token=token)

    async def WatchSubmission(
        self, request: pb.WatchSubmissionRequest, context: Any
    ) -> AsyncIterator[pb.WatchSubmissionResponse]:
        after, submission_id = request.after_event, await self._cases.id_of(request.name)
        async for case in self._cases.watch(submission_id):
            events = await self._cases.log(submission_id, after)
            after += len(events)
            is_pending = case.submission.status == Submission.STATUS_PENDING  # when its updates are many
            record = self._ratings.as_last_rated(case.submission) if is_pending else await self._record(case)
            yield pb.WatchSubmissionResponse(submission=record, events=events)
            is_busy = request.background and states.due_in_background(case)
            if not (is_pending or is_busy):
                return

    async def RetrySubmission(self, request: pb.RetrySubmissionRequest, context: Any) -> Submission:
        return await self._record(await self.lifecycle.retry(await self._cases.id_of(request.name), hub_token(context)))

    async def CancelSubmission(self, request: pb.CancelSubmissionRequest, context: Any) -> Submission:
        return await self._record(await self.lifecycle.cancel(await self._cases.id_of(request.name)))

    async def DeactivateSubmission(self, request: pb.DeactivateSubmissionRequest, context: Any) -> Submission:
        return await self._record(await self.lifecycle.deactivate(await self._cases.id_of(request.name)))

    async def RedeploySubmission(self, request: pb.RedeploySubmissionRequest, context: Any) -> Submission:
        return await self._record(await self.lifecycle.redeploy(await self._cases.id_of(request.name)))

    async def TeardownSubmission(self, request: pb.TeardownSubmissionRequest, context: Any) -> Submission:
        return await self._record(await self.lifecycle.teardown(await self._cases.id_of(request.name)))

    async def ListEvents(self, request: pb.ListEventsRequest, context: Any) -> pb.ListEventsResponse:
        async def numbered(count: int, after: int) -> list[tuple[int, Event]]:
            return [(event.number, event) for event in await self._cases.log(record.submission_id, after, count)]

        record = (await self._cases.get(request.parent)).submission
        events, token = await paged(request, numbered)
        return pb.ListEventsResponse(events=events, next_page_token=token)

    async def GetTrace(self, request: pb.GetTraceRequest, context: Any) -> pb.Trace:
        if (name := request.name.removesuffix("/trace")).startswith("jobs/"):
            job = await self._host.peers.trainer.GetJob(GetJobRequest(name=name, brief=True))
            root = Span(
                name="train" if job.HasField("spec") else "merge", service="trainer", start_time=job.create_time
            )
            root.trace_id, root.span_id = job.trace_id, root_span_id(job.trace_id)
        else:
            case = await self._cases.get(name)
            root = Span(name="submission", service="gateway", start_time=case.submission.create_time)
            root.trace_id, root.span_id = case.submission.trace_id, case.root_span_id
        spans = await asyncio.to_thread(self._host.telemetry.traces.read, root.trace_id)
        if spans and all(span.span_id != root.span_id for span in spans):  # it is written when the first run ends
            spans.insert(0, root)
        return pb.Trace(trace_id=root.trace_id, spans=spans)

    async def Chat(self, request: pb.ChatRequest, context: Any) -> Reply:
        return await self.chats.predict(await self._predict_request(request))

    async def StreamChat(self, request: pb.ChatRequest, context: Any) -> AsyncIterator[ReplyUpdate]:
        async with contextlib.aclosing(self.chats.stream(await self._predict_request(request))) as updates:
            async for update in updates:
                yield update

    async def _predict_request(self, chat: pb.ChatRequest) -> PredictRequest:
        request = await self.chats.settings(chat.name, given(chat, "seed"))
        request.MergeFrom(PredictRequest(conversation=chat.conversation, seed=given(chat, "seed")))
        return request

    async def RenderPrompt(self, request: pb.RenderPromptRequest, context: Any) -> pb.RenderedPrompt:
        if request.submission:
            case = await self._cases.get(request.submission)
        else:
            job = await finished_job(self._host.peers, request.model, "model") if is_job(request.model) else None
            case = builder.first_version(pb.CreateSubmissionRequest(model=request.model, spec=request.spec), job)
            request.spec.CopyFrom(case.spec)
        record = case.submission
        is_stored = record.artifact.digest and record.status != Submission.STATUS_TORNDOWN
        where = (
            (record.artifact.digest, "")
            if is_stored
            else (case.source, record.model_revision or case.requested_revision)
        )
        return await asyncio.to_thread(self._previews.render, request, *where, hub_token(context))

    async def ProfileSubmission(self, request: pb.ProfileSubmissionRequest, context: Any) -> Submission:
        return await self._record(
            await self.lifecycle.run_in_background(await self._cases.id_of(request.name), "profile")
        )

    async def ScoreSubmission(self, request: pb.ScoreSubmissionRequest, context: Any) -> Submission:
        return await self._record(
            await self.lifecycle.run_in_background(await self._cases.id_of(request.name), "family_friendly")
        )

    async def GetMesh(self, request: pb.GetMeshRequest, context: Any) -> pb.Mesh:
        return await mesh_status.describe(self._host, self.http_url, self._hardware, self._budget)

    async def _record(self, case: Case) -> Submission:
        return (await self._ratings.rated(case.submission))[0]


@contextlib.asynccontextmanager
async def _open(host: Host) -> AsyncIterator[Gateway]:
    settings, hardware = host.settings, working_hardware(host.settings)
    with (
        contextlib.closing(Database(settings, Path(__file__).parent)) as database,
        contextlib.closing(Budget(settings, hardware.devices)) as budget,
    ):
        gateway = Gateway(host, database, hardware, budget)
        routes = all_routes(gateway, gateway.gate, gateway.chats)
        async with (
            serving_http(routes, settings, gateway.gate.asks_for_tokens) as gateway.http_url,
            gateway.lifecycle.workflows.running(host),
            host.loops.every(
                min(SETTLE_SECONDS, settings.takeover_seconds), "settling submissions", gateway.lifecycle.settle
            ),
            host.loops.every(SETTLE_SECONDS, "retirement", gateway.retirement.enforce),
            host.loops.every(SETTLE_SECONDS, "tearing down retired submissions", gateway.retirement.tear_down_overdue),
            host.loops.every(SETTLE_SECONDS, "promoting challengers", gateway.promotions.review),
        ):
            yield gateway


SERVICE = Service("gateway", pb.DESCRIPTOR, stubs.add_GatewayServiceServicer_to_server, _open, is_front=True)
