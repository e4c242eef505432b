"""RPC handlers for evaluations."""

import functools
from collections.abc import AsyncIterator
from typing import Any

from greenroom.evals.results import results_of
from greenroom.gateway.components import Components
from greenroom.gateway.evaluations.repository import is_running
from greenroom.rpc.credentials import hub_token
from greenroom.rpc.paging import paged
from greenroom.rpc.policy import MAX_MESSAGE_BYTES
from greenroom.v1 import evaluation_pb2 as pb
from greenroom.v1.gateway_pb2 import ListEventsResponse
from greenroom.v1.submission_pb2 import Event


class EvaluationHandlers:
    def __init__(self, gateway: Components) -> None:
        self._evaluations, self._requests = gateway.evaluations, gateway.evaluation_requests

    async def CreateEvaluation(self, request: pb.CreateEvaluationRequest, context: Any) -> pb.Evaluation:
        return (await self._requests.create(request, hub_token(context))).evaluation

    async def GetEvaluation(self, request: pb.GetEvaluationRequest, context: Any) -> pb.Evaluation:
        return (await self._evaluations.get(request.name)).evaluation

    async def ListEvaluations(self, request: pb.ListEvaluationsRequest, context: Any) -> pb.ListEvaluationsResponse:
        records, token = await paged(request, self._evaluations.newest)
        for record in records:
            for result in results_of(record.evaluation):
                result.ClearField("checks")
        return pb.ListEvaluationsResponse(evaluations=[record.evaluation for record in records], next_page_token=token)

    async def WatchEvaluation(
        self, request: pb.WatchEvaluationRequest, context: Any
    ) -> AsyncIterator[pb.WatchEvaluationResponse]:
        after, eval_id = request.after_event, await self._id(request.name)
        async for record in self._evaluations.watch(eval_id):
            events = await self._evaluations.log(eval_id, after)
            after += len(events)
            yield pb.WatchEvaluationResponse(evaluation=record.evaluation, events=events)
            if not is_running(record):
                return

    async def RetryEvaluation(self, request: pb.RetryEvaluationRequest, context: Any) -> pb.Evaluation:
        return (await self._requests.retry(request.name, hub_token(context))).evaluation

    async def CancelEvaluation(self, request: pb.CancelEvaluationRequest, context: Any) -> pb.Evaluation:
        return (await self._requests.cancel(request.name)).evaluation

    async def ListEvaluationEvents(self, request: pb.ListEvaluationEventsRequest, context: Any) -> ListEventsResponse:
        async def numbered(count: int, after: int) -> list[tuple[int, Event]]:
            return [(event.number, event) for event in await self._evaluations.log(eval_id, after, count)]

        eval_id = await self._id(request.parent)
        events, token = await paged(request, numbered)
        return ListEventsResponse(events=events, next_page_token=token)

    async def ListTranscripts(self, request: pb.ListTranscriptsRequest, context: Any) -> pb.ListTranscriptsResponse:
        fetch = functools.partial(self._evaluations.transcripts, await self._id(request.parent))
        transcripts, token = await paged(request, fetch)
        while len(transcripts) > 1 and sum(each.ByteSize() for each in transcripts) > MAX_MESSAGE_BYTES // 2:
            request.page_size = len(transcripts) // 2
            transcripts, token = await paged(request, fetch)
        return pb.ListTranscriptsResponse(transcripts=transcripts, next_page_token=token)

    async def _id(self, name: str) -> str:
        return (await self._evaluations.get(name)).evaluation.eval_id
