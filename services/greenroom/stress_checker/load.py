"""The load test: closed-loop clients, on a device that nothing else is using."""

import asyncio
import contextvars
import time

from greenroom.core.aio.tasks import cancel_and_wait
from greenroom.core.errors import Aborted, GreenroomError
from greenroom.core.progress import Report
from greenroom.prompts.spec import DEFAULT_PARAMS
from greenroom.rpc.preemptible import PreemptibleWork
from greenroom.rpc.server import Host
from greenroom.rpc.status import translating_rpc_errors
from greenroom.stress_checker.conversations import unseen_conversation
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.stress_checker_pb2 import LoadTest, RunLoadTestRequest
from greenroom.workers.budget import Budget

MIN_REQUESTS = 5


async def run(request: RunLoadTestRequest, host: Host, budget: Budget, report: Report) -> LoadTest:
    """Measures latency and throughput at one number of clients. A test that is preempted starts again."""
    work = PreemptibleWork("profiling", host, budget, report)
    return await work.run_on_deployment(
        request.request.deployment, lambda address: _Clients(request, address, host, report).run()
    )


class _Clients:
    def __init__(self, request: RunLoadTestRequest, address: str, host: Host, report: Report) -> None:
        self._request, self._clients, self._report = request.request, request.clients, report
        self._predictor, self._limit = host.peers.predictor(address), host.settings.stress_max_seconds
        self._requests_each = max(host.settings.profile_requests, -(-MIN_REQUESTS // self._clients))
        self._test, self._measuring = LoadTest(), self._clients

    async def run(self) -> LoadTest:
        # Outside the submission's trace, which hundreds of requests would bury.
        tasks = [asyncio.create_task(self._client(), context=contextvars.Context()) for _ in range(self._clients)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
            return self._test
        finally:
            await cancel_and_wait(*tasks)

    async def _client(self) -> None:
        """Sends its measured requests, then unmeasured ones to keep up the load until every client is done."""
        test, start, successes = self._test, time.perf_counter(), 0
        for _ in range(self._requests_each):
            successes += await self._send(test)
            done = len(test.seconds) + len(test.errors)
            self._report(f"{self._clients} at a time", done, self._clients * self._requests_each)
        test.throughput += successes / (time.perf_counter() - start)
        self._measuring -= 1
        while self._measuring:
            if not await self._send(LoadTest()):
                await asyncio.sleep(0.1)

    async def _send(self, test: LoadTest) -> bool:
        window = self._request.generation_params.max_input_tokens or DEFAULT_PARAMS.max_input_tokens
        request = PredictRequest(conversation=unseen_conversation(window), background=True, skip_cache=True)
        request.MergeFrom(self._request)
        start = time.perf_counter()
        try:
            with translating_rpc_errors():
                reply = await self._predictor.Predict(request, timeout=self._limit)
        except Aborted:
            raise
        except GreenroomError as error:
            test.errors.append(str(error))
            return False
        test.seconds.append(time.perf_counter() - start)
        test.first_token_seconds.append(reply.first_token_seconds)
        return True
