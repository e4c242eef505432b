"""Sends chat requests to the predictors of deployed submissions. It is the `Backend` of the HTTP routes too."""

import contextlib
import random
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import NotFound, Unavailable
from greenroom.gateway.submissions.kinds.registry import kind_of
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.submissions.states import require_status
from greenroom.rpc.server import Host
from greenroom.rpc.status import translating_rpc_errors
from greenroom.v1.deployer_pb2 import WaitDeploymentRequest
from greenroom.v1.generation_pb2 import Conversation, Reply, ReplyUpdate
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.submission_pb2 import Submission

T = TypeVar("T")


class ChatRouter:
    def __init__(self, host: Host, submissions: SubmissionRepository) -> None:
        self._peers, self._submissions, self._retries = host.peers, submissions, RetryPolicy.for_requests(host.settings)
        self._addresses: dict[str, str] = {}  # of predictors, by deployment

    async def listing(self) -> dict[str, int]:
        index = await self._submissions.index()
        deployed = (entry for entry in index.submissions.values() if entry.status == Submission.STATUS_DEPLOYED)
        times = {entry.submission_id: entry.create_time.seconds for entry in reversed([*deployed])}
        return times | {name: times[index.id_of(name)] for name in index.aliases if index.id_of(name) in times}

    async def settings(self, name: str, seed: int | None = None) -> PredictRequest:
        """A request with a submission's settings and no prompt. The seed chooses among a blend's members."""
        record = await self._submissions.get_cached(name)
        require_status(record.submission, "chatted with", Submission.STATUS_DEPLOYED)
        request, choices = (
            PredictRequest(submission_id=record.submission.submission_id),
            kind_of(record).predict_requests(),
        )
        request.MergeFrom(choices[0] if len(choices) == 1 else random.Random(seed).choice(choices))
        return request

    async def request_for(self, name: str, conversation: Conversation, seed: int | None = None) -> PredictRequest:
        request = await self.settings(name, seed)
        request.MergeFrom(PredictRequest(conversation=conversation, seed=seed))
        return request

    async def chat(self, name: str, conversation: Conversation, seed: int | None = None) -> Reply:
        return await self.predict(await self.request_for(name, conversation, seed))

    async def predict(self, request: PredictRequest) -> Reply:
        async with self._explaining_deactivation(request):
            return await self.predict_on_deployment(request)

    async def predict_on_deployment(self, request: PredictRequest) -> Reply:
        """For a caller that holds the request's deployment itself, whatever the status of any submission."""
        reply: Reply = await self._call(request.deployment, lambda predictor: predictor.Predict(request))
        return reply

    async def stream(self, request: PredictRequest) -> AsyncGenerator[ReplyUpdate, None]:
        """The call is retried only until the first update arrives. After that, the caller gets the error."""
        async with self._explaining_deactivation(request), contextlib.AsyncExitStack() as stack:

            async def start(predictor: Any) -> tuple[ReplyUpdate, Any]:
                call = predictor.StreamPredict(request)
                stack.callback(call.cancel)
                return await anext(updates := aiter(call)), updates

            first, rest = await self._call(request.deployment, start)
            yield first
            with translating_rpc_errors():
                async for update in rest:
                    yield update

    @contextlib.asynccontextmanager
    async def _explaining_deactivation(self, request: PredictRequest) -> AsyncIterator[None]:
        """If the predictor is gone because the submission has just left service, raises what a later chat would."""
        try:
            yield
        except (NotFound, Unavailable):
            record = await self._submissions.get(request.submission_id)
            require_status(record.submission, "chatted with", Submission.STATUS_DEPLOYED)
            raise

    async def _call(self, deployment: str, method: Callable[[Any], Awaitable[T]]) -> T:
        async def attempt() -> T:
            try:
                with translating_rpc_errors():
                    if not (address := self._addresses.get(deployment)):
                        ready = await self._peers.deployer.WaitDeployment(WaitDeploymentRequest(name=deployment))
                        address = self._addresses[deployment] = ready.address
                    return await method(self._peers.predictor(address))
            except Unavailable:  # a predictor that has died or been unloaded restarts at another address
                self._addresses.pop(deployment, None)
                raise

        return await self._retries.call_async(attempt)
