"""RPC handlers for evaluations."""

import functools
from collections.abc import AsyncIterator
from typing import Any

from greenroom.evals.results import results_of
from greenroom.gateway.components import Components
from greenroom.gateway.evaluations.repository import is_running
from greenroom.rpc.batching import message_batches
from greenroom.rpc.credentials import hub_token
from greenroom.rpc.paging import page_size, paged
from greenroom.v1 import evaluation_pb2 as pb
from greenroom.v1.gateway_pb2 import ListEventsResponse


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
        eval_id = await self._id(request.parent)
        events, token = await paged(request, functools.partial(self._evaluations.log_page, eval_id))
        return ListEventsResponse(events=events, next_page_token=token)

    async def ListTranscripts(self, request: pb.ListTranscriptsRequest, context: Any) -> pb.ListTranscriptsResponse:
        eval_id, size = await self._id(request.parent), page_size(request)
        found = await self._evaluations.transcripts(eval_id, size + 1, int(request.page_token or 0))
        page = next(message_batches((transcript for _, transcript in found), size), [])
        token = str(found[len(page) - 1][0]) if len(found) > len(page) else ""
        return pb.ListTranscriptsResponse(transcripts=page, next_page_token=token)

    async def _id(self, name: str) -> str:
        return (await self._evaluations.get(name)).evaluation.eval_id
