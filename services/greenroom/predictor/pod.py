"""The predictor's entry point in a KServe InferenceService. It ignores its arguments, since KServe appends some."""

import asyncio
import contextlib
import dataclasses
import json
import logging
import os
import sys

from greenroom.core.aio.tasks import catch_stop_signals, interrupted_by
from greenroom.core.errors import as_greenroom_error
from greenroom.core.settings import Settings, load_settings
from greenroom.core.telemetry.setup import log_to, serve_metrics
from greenroom.kube.pods import PREDICTOR_VARIABLE
from greenroom.rpc.server import Service, serving
from greenroom.stores.artifacts import local_copy
from greenroom.stores.open_source import open_source
from greenroom.workers.devices import confine_to_first_device

# Kubernetes balances connections, not calls, so clients are made to reconnect regularly.
REBALANCING = (("grpc.max_connection_age_ms", 30_000),)


def main() -> None:
    log_to(logging.StreamHandler())
    settings, config = load_settings(), json.loads(os.environ[PREDICTOR_VARIABLE])
    device = confine_to_first_device(settings)
    from greenroom.predictor.model import Model
    from greenroom.predictor.service import service

    weights = config["artifact"] if config["engine_url"] else str(local_copy(config["artifact"], settings))
    source, engine = open_source(weights, "", settings), config["engine"]
    model = Model(
        source, device.kind, device.memory_bytes, settings, engine, None, config["memory"], config["engine_url"]
    )

    async def serve(definition: Service, settings: Settings) -> None:
        stopping = catch_stop_signals()
        async with interrupted_by(model.failure), serving(definition, settings, settings.grpc_port):
            await stopping()

    with contextlib.closing(model), serve_metrics(settings):
        asyncio.run(serve(dataclasses.replace(service(model, config["name"]), options=REBALANCING), settings))


if __name__ == "__main__":
    try:
        main()
    except Exception as cause:
        sys.exit(f"error: {as_greenroom_error(cause)}")  # Kubernetes reports the end of a failed pod's log
