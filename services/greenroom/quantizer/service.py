"""The gRPC servicer of QuantizerService."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from greenroom.core.db.database import Database
from greenroom.quantizer.runs import QuantizationRuns
from greenroom.rpc.server import Host, Service
from greenroom.v1 import quantizer_pb2 as pb
from greenroom.v1 import quantizer_pb2_grpc as stubs
from greenroom.workers.budget import Budget
from greenroom.workers.devices import working_hardware


class Quantizer(stubs.QuantizerServiceServicer):
    def __init__(self, runs: QuantizationRuns) -> None:
        self._runs = runs

    async def Quantize(self, request: pb.QuantizeRequest, context: Any) -> AsyncIterator[pb.QuantizeResponse]:
        async for update in self._runs.quantize(request):
            yield update


@contextlib.asynccontextmanager
async def _open(host: Host) -> AsyncIterator[Quantizer]:
    with (
        contextlib.closing(Database(host.settings, Path(__file__).parent)) as database,
        contextlib.closing(Budget(host.settings, working_hardware(host.settings).devices)) as budget,
    ):
        runs = QuantizationRuns(host, database, budget)
        try:
            yield Quantizer(runs)
        finally:
            await runs.close()


SERVICE = Service("quantizer", pb.DESCRIPTOR, stubs.add_QuantizerServiceServicer_to_server, _open)
