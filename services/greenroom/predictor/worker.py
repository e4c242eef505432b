"""The predictor's entry point as a local process, which the deployer starts for each deployment."""

import asyncio
import contextvars
from typing import TYPE_CHECKING

from greenroom.rpc.server import serving
from greenroom.stores.artifacts import local_copy
from greenroom.stores.open_source import open_source
from greenroom.workers import child

if TYPE_CHECKING:
    from greenroom.predictor.model import Model


def work(process: child.Child) -> None:
    tracer, settings, payload = process.telemetry.tracer, process.settings, process.payload
    with tracer.start_as_current_span("fetch artifact"):
        folder = local_copy(payload["artifact"], settings)
    with tracer.start_as_current_span("load model", attributes={"device": process.device}):
        from greenroom.predictor.model import Model  # in the span, since importing torch is much of the time

        source, engine, memory = open_source(str(folder), "", settings), payload["engine"], payload["memory"]
        model = Model(source, process.device, process.device_bytes, settings, engine, leased_bytes=memory)
    contextvars.Context().run(asyncio.run, _serve(model, process))  # a fresh context, so each request has its own trace


async def _serve(model: "Model", process: child.Child) -> None:
    from greenroom.predictor.service import service

    async with serving(service(model, process.payload["name"]), process.settings, telemetry=process.telemetry) as host:
        process.send(result=host.address)
        raise await model.failure()


if __name__ == "__main__":
    child.run("predictor", work)
