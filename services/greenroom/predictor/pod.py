"""The process of an InferenceService's pod. It ignores its arguments, to which KServe adds its own."""

import asyncio
import contextlib
import dataclasses
import json
import logging
import os
import sys

from greenroom.core.aio.tasks import interrupted_by, signalled
from greenroom.core.errors import explain
from greenroom.core.settings import Settings, load_settings
from greenroom.core.telemetry.setup import exposing_metrics, log_to
from greenroom.kube.pods import PREDICTOR_VARIABLE
from greenroom.rpc.server import Service, serving
from greenroom.stores.artifacts import local_copy
from greenroom.stores.source import open_source
from greenroom.workers.devices import confine_to_first_device

# The cluster balances connections and not calls, so callers are asked to connect anew now and then.
REBALANCING = (("grpc.max_connection_age_ms", 30_000),)


def main() -> None:
    log_to(logging.StreamHandler())
    settings, job = load_settings(), json.loads(os.environ[PREDICTOR_VARIABLE])
    device = confine_to_first_device(settings)
    from greenroom.predictor.model import Model
    from greenroom.predictor.service import service

    weights = job["artifact"] if job["engine_url"] else str(local_copy(job["artifact"], settings))
    source, engine = open_source(weights, "", settings), job["engine"]
    model = Model(source, device.kind, device.memory_bytes, settings, engine, None, job["memory"], job["engine_url"])

    async def serve(declared: Service, settings: Settings) -> None:
        stopping = signalled()
        async with interrupted_by(model.failure), serving(declared, settings, settings.grpc_port):
            await stopping()

    with contextlib.closing(model), exposing_metrics(settings):
        asyncio.run(serve(dataclasses.replace(service(model, job["name"]), options=REBALANCING), settings))


if __name__ == "__main__":
    try:
        main()
    except Exception as cause:
        sys.exit(f"error: {explain(cause)}")  # the cluster reports a pod's last words
