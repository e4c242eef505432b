"""StressCheckerService: stress checks and load tests."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from greenroom.rpc.progress import streamed
from greenroom.rpc.server import Host, Service
from greenroom.stress_checker import check, load
from greenroom.v1 import stress_checker_pb2 as pb
from greenroom.v1 import stress_checker_pb2_grpc as stubs
from greenroom.workers.budget import Budget
from greenroom.workers.devices import find_hardware


class StressChecker(stubs.StressCheckerServiceServicer):
    def __init__(self, host: Host, budget: Budget) -> None:
        self._host, self._budget = host, budget

    def RunStressCheck(
        self, request: pb.RunStressCheckRequest, context: Any
    ) -> AsyncIterator[pb.RunStressCheckResponse]:
        return streamed(lambda report: check.run(request, self._host, self._budget, report), pb.RunStressCheckResponse)

    def RunLoadTest(self, request: pb.RunLoadTestRequest, context: Any) -> AsyncIterator[pb.RunLoadTestResponse]:
        return streamed(lambda report: load.run(request, self._host, self._budget, report), pb.RunLoadTestResponse)


@contextlib.asynccontextmanager
async def _open(host: Host) -> AsyncIterator[StressChecker]:
    with contextlib.closing(Budget(host.settings, find_hardware(host.settings).devices)) as budget:
        yield StressChecker(host, budget)


SERVICE = Service("stress_checker", pb.DESCRIPTOR, stubs.add_StressCheckerServiceServicer_to_server, _open)
