"""Passing requests to submissions' predictors."""

import contextlib
import copy
import random
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, TypeVar

from tenacity import AsyncRetrying

from greenroom.core.aio import retries
from greenroom.core.errors import Unavailable
from greenroom.gateway.arena.ratings import Ratings
from greenroom.gateway.submissions.builder import predict_request
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.submissions.states import require
from greenroom.rpc.server import Host
from greenroom.rpc.status import translated
from greenroom.v1.deployer_pb2 import WaitDeploymentRequest
from greenroom.v1.generation_pb2 import Reply, ReplyUpdate
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.submission_pb2 import Submission

T = TypeVar("T")


class ChatRouter:
    """`Models`, which are the deployed submissions."""

    def __init__(self, host: Host, cases: SubmissionRepository, ratings: Ratings) -> None:
        self._host, self._cases, self._ratings = host, cases, ratings
        self._addresses: dict[str, str] = {}  # by deployment, until a call there fails

    async def listing(self) -> dict[str, int]:
        records = (case.submission for case in reversed((await self._ratings.roster()).cases.values()))
        times = {r.submission_id: r.create_time.seconds for r in records if r.status == Submission.STATUS_DEPLOYED}
        return times | {
            a.alias_id: times[a.submission_id] for a in await self._cases.aliases.all() if a.submission_id in times
        }

    async def settings(self, name: str, seed: int | None = None) -> PredictRequest:
        """For a blend, those of one member, drawn by the seed."""
        case = await self._cases.recent(name)
        require(case, "chatted with", Submission.STATUS_DEPLOYED)
        if case.members:
            return copy.deepcopy(random.Random(seed).choice(case.members).request)
        return predict_request(case.submission)

    async def predict(self, request: PredictRequest) -> Reply:
        reply: Reply = await self._call(request.deployment, lambda predictor: predictor.Predict(request))
        return reply

    async def stream(self, request: PredictRequest) -> AsyncGenerator[ReplyUpdate, None]:
        """A predictor that dies before the first update is asked again. After it, the caller gets the error."""
        with contextlib.ExitStack() as stack:

            async def start(predictor: Any) -> tuple[ReplyUpdate, Any]:
                call = predictor.StreamPredict(request)
                stack.callback(call.cancel)
                return await anext(updates := aiter(call)), updates

            first, rest = await self._call(request.deployment, start)
            yield first
            with translated():
                async for update in rest:
                    yield update

    async def _call(self, deployment: str, method: Callable[[Any], Awaitable[T]]) -> T:
        async def once() -> T:
            peers = self._host.peers
            try:
                with translated():
                    if not (address := self._addresses.get(deployment)):
                        address = (await peers.deployer.WaitDeployment(WaitDeploymentRequest(name=deployment))).address
                        self._addresses[deployment] = address
                    return await method(peers.predictor(address))
            except Unavailable:  # a predictor that has died or been unloaded comes back at another address
                self._addresses.pop(deployment, None)
                raise

        return await AsyncRetrying(**retries.policy(self._host.settings))(once)
