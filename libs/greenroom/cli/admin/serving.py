"""Running services in this process until it is stopped: all of them for `up`, one for `serve`, or a `worker`."""

import asyncio
import contextlib
import importlib
import logging.handlers
import os
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from greenroom.cli.admin import data_location
from greenroom.client.models import resolve
from greenroom.core import home
from greenroom.core.aio.tasks import catch_stop_signals, interrupted_by
from greenroom.core.settings import Settings
from greenroom.core.telemetry.setup import Telemetry, log_to, serve_metrics
from greenroom.core.units import MIB
from greenroom.prompts.spec import LIKELIHOOD, reward_source, server_of
from greenroom.rpc import discovery
from greenroom.rpc.credentials import ServiceAuthorizer
from greenroom.rpc.peers import Peers
from greenroom.rpc.server import Service, serving
from greenroom.stores.artifacts import local_copy
from greenroom.stores.open_source import open_source
from greenroom.stores.source import Source, locate
from greenroom.v1.submission_pb2 import Spec
from greenroom.workers import processes
from greenroom.workers.budget import Budget
from greenroom.workers.devices import confine_to_first_device, find_hardware

if TYPE_CHECKING:
    from greenroom.core.cluster.replica import Replica

EXIT_TIMEOUT_SECONDS = 25
Announce = Callable[[str], None]


def run_mesh(settings: Settings, announce: Announce) -> None:
    with contextlib.ExitStack() as stack:
        for name in reversed(discovery.CONTROL_SERVICES):
            stack.enter_context(discovery.reserved(settings.home, name))
        _enter_home(settings, has_gateway=True)
        (settings.home / "logs").mkdir(exist_ok=True)
        log_to(logging.handlers.RotatingFileHandler(settings.home / "logs" / "mesh.log", "a", 16 * MIB, 2, "utf-8"))
        # No other service runs in this home, so any workers and leases are left over from a crash.
        processes.reap_workers(settings.home)
        if not settings.database:
            with contextlib.closing(Budget(settings, [])) as budget:
                asyncio.run(budget.clear())
        asyncio.run(_run([_load_service(name) for name in discovery.CONTROL_SERVICES], settings, announce))


def run_service(name: str, settings: Settings, announce: Announce) -> None:
    log_to(logging.StreamHandler())
    with discovery.reserved(settings.home, name):
        _enter_home(settings, has_gateway=name == "gateway")
        asyncio.run(_run([_load_service(name)], settings, announce))


def run_predictor(model: str, name: str, spec: Spec, settings: Settings, announce: Callable[[str, str], None]) -> None:
    """Serves one model. `announce` is called with the gRPC address and the URL once it is ready."""
    log_to(logging.StreamHandler())
    device = confine_to_first_device(settings)
    from greenroom.predictor.model import Model
    from greenroom.predictor.service import service
    from greenroom.predictor.standalone import StandalonePredictor
    from greenroom.protocols.routes import routes
    from greenroom.protocols.server import serving_http

    def opened(name: str) -> Source:
        if name.startswith("sha256:"):
            return open_source(str(local_copy(name, settings)), "", settings)
        return open_source(*locate(resolve(name)), settings)

    async def serve() -> None:
        handlers = routes(
            StandalonePredictor(loaded, name, spec), ServiceAuthorizer(settings.effective_service_token).authenticate
        )
        async with (
            interrupted_by(loaded.failure),
            serving_http(handlers, settings, bool(settings.effective_service_token)) as url,
        ):
            await _run([service(loaded)], settings, lambda address: announce(address, url))

    reward = None if (classifier := reward_source(spec, settings)) == LIKELIHOOD else opened(classifier)
    source = opened(model if model.startswith("sha256:") else resolve(Path(model)))
    loaded = Model(source, device.kind, device.memory_bytes, settings, server_of(spec), reward)
    with contextlib.closing(loaded):
        asyncio.run(serve())


def run_worker(settings: Settings, when_free: bool, announce: Callable[[str, list[str]], None]) -> None:
    """Runs jobs from the trainer's queue. `announce` is called with the worker's name and devices once it is ready."""
    from greenroom.trainer.agent.agent import Agent
    from greenroom.trainer.agent.reporter import TrainerClient

    log_to(logging.StreamHandler())
    settings = settings.model_copy(update={"runtime": "process"})  # jobs run on this machine's devices
    name, devices = f"{socket.gethostname()}/{os.getpid()}", find_hardware(settings).devices

    async def work() -> None:
        stopping = catch_stop_signals()
        async with _joined(settings, f"worker {name}") as replica:
            peers = Peers(settings, replica)
            trainer = TrainerClient(
                lambda claim: peers.trainer.ClaimJob(claim), lambda update: peers.trainer.ReportJob(update)
            )
            async with Agent(name, devices, trainer, budget, settings, telemetry, when_free).working():
                announce(name, [device.name for device in devices])
                await stopping()
            await peers.close()

    telemetry = Telemetry("trainer", settings)
    with contextlib.closing(Budget(settings, devices)) as budget:
        asyncio.run(work())
    telemetry.shutdown()


def _enter_home(settings: Settings, has_gateway: bool) -> None:
    """Refuses settings that would open a closed mesh or point away from its data, before any service starts."""
    from greenroom.gateway.auth.closed_mesh import keep_closed

    os.umask(0o077)  # also protects workers' files, and a store outside the home
    remembered = data_location.check(settings)
    if has_gateway:
        keep_closed(settings)
    home.remember(settings.home, remembered)


def _joined(settings: Settings, service: str) -> "contextlib.AbstractAsyncContextManager[Replica | None]":
    if not settings.database or service == "predictor":
        return contextlib.nullcontext()
    from greenroom.core.cluster.replica import joined

    return joined(settings, service)


def _exit_soon() -> None:
    """Forces the exit after a timeout, since DBOS's threads wait forever for an unreachable database."""
    (timer := threading.Timer(EXIT_TIMEOUT_SECONDS, os._exit, [1])).daemon = True
    timer.start()


def _load_service(name: str) -> Service:
    service: Service = importlib.import_module(f"greenroom.{name}.service").SERVICE
    return service


async def _run(services: list[Service], settings: Settings, announce: Announce) -> None:
    """Starts the services in order, the last on the configured port, and stops them in reverse."""
    stopping = catch_stop_signals()
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(serve_metrics(settings))
        for service in services:
            port = settings.grpc_port if service is services[-1] else 0
            replica = await stack.enter_async_context(_joined(settings, service.name))
            host = await stack.enter_async_context(serving(service, settings, port, replica=replica))
            if service.name in discovery.CONTROL_SERVICES:
                stack.enter_context(discovery.listed(settings.home, service.name, host.local_address))
        if settings.database:
            stack.callback(_exit_soon)
        await asyncio.to_thread(announce, host.address)
        await stopping()
