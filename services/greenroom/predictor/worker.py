"""The process that the deployer starts for a deployment."""

import asyncio
import contextvars

from greenroom.rpc.server import Service, serving
from greenroom.stores.artifacts import local_copy
from greenroom.stores.source import open_source
from greenroom.workers import child


def work(process: child.Child) -> None:
    tracer, settings = process.telemetry.tracer, process.settings
    with tracer.start_as_current_span("fetch artifact"):
        folder = local_copy(process.job["artifact"], settings)
    with tracer.start_as_current_span("load model", attributes={"device": process.device}):
        from greenroom.predictor.model import Model  # inside the span: torch is much of the time
        from greenroom.predictor.service import service

        model = Model(open_source(str(folder), "", settings), process.device, settings)
    contextvars.Context().run(asyncio.run, _serve(service(model), process))  # requests bring their own traces


async def _serve(predictor: Service, process: child.Child) -> None:

    async with serving(predictor, process.settings, telemetry=process.telemetry) as address:
        process.send(result=address)
        await asyncio.Event().wait()


if __name__ == "__main__":
    child.run("predictor", work)
