"""RPC handlers for submissions: creating, reading and changing them, and chatting with them."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Any

from greenroom.core.io.proto_json import field_or_none
from greenroom.gateway.components import Components
from greenroom.gateway.submissions.states import active_background_stages, is_pending
from greenroom.rpc.credentials import hub_token
from greenroom.rpc.paging import paged
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.generation_pb2 import Reply, ReplyUpdate
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Submission


class SubmissionHandlers:
    def __init__(self, gateway: Components) -> None:
        self._gateway, self._submissions, self._lifecycle = gateway, gateway.submissions, gateway.lifecycle

    async def CreateSubmission(self, request: pb.CreateSubmissionRequest, context: Any) -> Submission:
        return (await self._gateway.submitter.submit(request, hub_token(context))).submission

    async def ResubmitSubmission(self, request: pb.ResubmitSubmissionRequest, context: Any) -> Submission:
        return (await self._gateway.submitter.resubmit(request, hub_token(context))).submission

    async def CreateBlend(self, request: pb.CreateBlendRequest, context: Any) -> Submission:
        return (await self._gateway.submitter.blend(request)).submission

    async def GetSubmission(self, request: pb.GetSubmissionRequest, context: Any) -> Submission:
        return await self._rated(await self._submissions.get(request.name))

    async def ListSubmissions(self, request: pb.ListSubmissionsRequest, context: Any) -> pb.ListSubmissionsResponse:
        records, token = await paged(request, self._submissions.newest)
        rated = await self._gateway.ratings.with_ratings(*(record.submission for record in records))
        return pb.ListSubmissionsResponse(submissions=rated, next_page_token=token)

    async def WatchSubmission(
        self, request: pb.WatchSubmissionRequest, context: Any
    ) -> AsyncIterator[pb.WatchSubmissionResponse]:
        after, submission_id = request.after_event, await self._id(request)
        async for record in self._submissions.watch(submission_id):
            events = await self._submissions.log(submission_id, after)
            after += len(events)
            if is_pending(record):  # it changes too often to ask the scorer each time
                submission = self._gateway.ratings.with_cached_ratings(record.submission)
            else:
                submission = await self._rated(record)
            yield pb.WatchSubmissionResponse(submission=submission, events=events)
            if not (is_pending(record) or (request.background and active_background_stages(record))):
                return

    async def ListEvents(self, request: pb.ListEventsRequest, context: Any) -> pb.ListEventsResponse:
        submission_id = await self._submissions.id_of(request.parent)
        events, token = await paged(request, functools.partial(self._submissions.log_page, submission_id))
        return pb.ListEventsResponse(events=events, next_page_token=token)

    async def RetrySubmission(self, request: pb.RetrySubmissionRequest, context: Any) -> Submission:
        return await self._rated(await self._lifecycle.retry(await self._id(request), hub_token(context)))

    async def CancelSubmission(self, request: pb.CancelSubmissionRequest, context: Any) -> Submission:
        return await self._rated(await self._lifecycle.cancel(await self._id(request)))

    async def DeactivateSubmission(self, request: pb.DeactivateSubmissionRequest, context: Any) -> Submission:
        return await self._rated(await self._lifecycle.deactivate(await self._id(request)))

    async def RedeploySubmission(self, request: pb.RedeploySubmissionRequest, context: Any) -> Submission:
        return await self._rated(await self._lifecycle.redeploy(await self._id(request)))

    async def TeardownSubmission(self, request: pb.TeardownSubmissionRequest, context: Any) -> Submission:
        return await self._rated(await self._lifecycle.teardown(await self._id(request)))

    async def ProfileSubmission(self, request: pb.ProfileSubmissionRequest, context: Any) -> Submission:
        return await self._rated(await self._lifecycle.run_background_stage(await self._id(request), "profile"))

    async def ScoreSubmission(self, request: pb.ScoreSubmissionRequest, context: Any) -> Submission:
        return await self._rated(await self._lifecycle.run_background_stage(await self._id(request), "family_friendly"))

    async def Chat(self, request: pb.ChatRequest, context: Any) -> Reply:
        return await self._gateway.chats.chat(request.name, request.conversation, field_or_none(request, "seed"))

    async def StreamChat(self, request: pb.ChatRequest, context: Any) -> AsyncIterator[ReplyUpdate]:
        seed = field_or_none(request, "seed")
        predict = await self._gateway.chats.request_for(request.name, request.conversation, seed)
        async with contextlib.aclosing(self._gateway.chats.stream(predict)) as updates:
            async for update in updates:
                yield update

    async def RenderPrompt(self, request: pb.RenderPromptRequest, context: Any) -> pb.RenderedPrompt:
        if request.submission:
            record = await self._submissions.get(request.submission)
        else:
            submit = pb.CreateSubmissionRequest(model=request.model, spec=request.spec)
            record = await self._gateway.submitter.build(submit)
            request.spec.CopyFrom(record.spec)
        return await asyncio.to_thread(self._gateway.previews.render, request, record, hub_token(context))

    async def _id(self, request: Any) -> str:
        return await self._submissions.id_of(request.name)

    async def _rated(self, record: Case) -> Submission:
        return (await self._gateway.ratings.with_ratings(record.submission))[0]
