"""The worker process that loads one judge and serves JudgeService."""

import asyncio
import contextlib
import contextvars
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from greenroom.core.io.proto_json import field_or_none
from greenroom.rpc.server import Service, serving
from greenroom.scorer.judges.judge import Item, Judge, JudgeSpec, decide
from greenroom.scorer.judges.registry import load
from greenroom.v1 import judge_pb2 as pb
from greenroom.v1 import judge_pb2_grpc as stubs
from greenroom.workers import child
from greenroom.workers.device_sharing import DeviceLock


class JudgeServicer(stubs.JudgeServiceServicer):
    def __init__(self, judge: Judge, thread: ThreadPoolExecutor) -> None:
        self._judge, self._thread = judge, thread

    async def Score(self, request: pb.ScoreRequest, context: Any) -> pb.ScoreResponse:
        items = [Item(item.text, item.context, field_or_none(item, "conversation")) for item in request.items]
        return pb.ScoreResponse(scores=await asyncio.wrap_future(self._thread.submit(self._judge.scores, items)))

    async def Decide(self, request: pb.DecideRequest, context: Any) -> pb.DecideResponse:
        winners, problem = await asyncio.wrap_future(self._thread.submit(decide, self._judge, request.battles))
        return pb.DecideResponse(winners=winners, problem=problem)


def work(process: child.Child) -> None:
    thread = ThreadPoolExecutor(1)  # also for loading: a second thread that has used OpenMP slows the first
    acquire = DeviceLock(process.settings.home).held
    judge = thread.submit(load, JudgeSpec(**process.payload), process.device, process.settings, acquire).result()

    async def serve() -> None:
        servicer = contextlib.nullcontext(JudgeServicer(judge, thread))
        service = Service("scorer", pb.DESCRIPTOR, stubs.add_JudgeServiceServicer_to_server, lambda _: servicer)
        async with serving(service, process.settings, telemetry=process.telemetry) as host:
            process.send(result=host.address)
            await asyncio.Event().wait()

    contextvars.Context().run(asyncio.run, serve())  # outside the trace of the call that started the worker


if __name__ == "__main__":
    child.run("scorer", work)
