"""The process that the deployer starts for a deployment."""

import asyncio
import contextvars
from typing import TYPE_CHECKING

from greenroom.rpc.server import serving
from greenroom.stores.artifacts import local_copy
from greenroom.stores.source import open_source
from greenroom.workers import child

if TYPE_CHECKING:
    from greenroom.predictor.model import Model


def work(process: child.Child) -> None:
    tracer, settings = process.telemetry.tracer, process.settings
    with tracer.start_as_current_span("fetch artifact"):
        folder = local_copy(process.payload["artifact"], settings)
    with tracer.start_as_current_span("load model", attributes={"device": process.device}):
        from greenroom.predictor.model import Model  # inside the span: torch is much of the time

        source, engine = open_source(str(folder), "", settings), process.payload["engine"]
        model = Model(
            source, process.device, process.device_bytes, settings, engine, leased_bytes=process.payload["memory"]
        )
    contextvars.Context().run(asyncio.run, _serve(model, process))  # requests bring their own traces


async def _serve(model: "Model", process: child.Child) -> None:
    from greenroom.predictor.service import service

    async with serving(service(model, process.payload["name"]), process.settings, telemetry=process.telemetry) as host:
        process.send(result=host.address)
        raise await model.failure()


if __name__ == "__main__":
    child.run("predictor", work)
