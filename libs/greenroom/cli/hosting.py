"""Running services in this process until it is told to stop. `up` is `serve` for all of them at once."""

import asyncio
import contextlib
import importlib
import logging.handlers
import os
import signal
from collections.abc import Callable
from pathlib import Path

from greenroom.client.models import resolve
from greenroom.core.settings import MIB, Settings
from greenroom.core.telemetry import log_to
from greenroom.rpc import directory
from greenroom.rpc.server import Service, serving
from greenroom.stores.artifacts import local_copy
from greenroom.stores.source import open_source
from greenroom.workers import processes
from greenroom.workers.budget import Budget
from greenroom.workers.devices import environment, find_hardware

Announce = Callable[[str], None]


def run_mesh(settings: Settings, announce: Announce) -> None:
    with contextlib.ExitStack() as stack:
        for name in reversed(directory.CONTROL_SERVICES):
            stack.enter_context(directory.reserved(settings.home, name))
        (settings.home / "logs").mkdir(exist_ok=True)
        log_to(logging.handlers.RotatingFileHandler(settings.home / "logs" / "mesh.log", "a", 16 * MIB, 2, "utf-8"))
        # No other service runs in this home, so its workers and leases are what a dead mesh left.
        processes.reap_workers(settings.home)
        with contextlib.closing(Budget(settings.home, [])) as budget:
            asyncio.run(budget.clear())
        asyncio.run(_run([_declared(name) for name in directory.CONTROL_SERVICES], settings, announce))


def run_service(name: str, settings: Settings, announce: Announce) -> None:
    log_to(logging.StreamHandler())
    with directory.reserved(settings.home, name):
        asyncio.run(_run([_declared(name)], settings, announce))


def run_predictor(model: str, settings: Settings, announce: Announce) -> None:
    log_to(logging.StreamHandler())
    device = find_hardware(settings).devices[0]
    os.environ.update(environment(device, settings))  # before torch is imported
    from greenroom.predictor.model import Model
    from greenroom.predictor.service import service

    folder = local_copy(model, settings) if model.startswith("sha256:") else resolve(Path(model))
    loaded = Model(open_source(str(folder), "", settings), device.kind, settings)
    asyncio.run(_run([service(loaded)], settings, announce))


def _declared(name: str) -> Service:
    service: Service = importlib.import_module(f"greenroom.{name}.service").SERVICE
    return service


async def _run(services: list[Service], settings: Settings, announce: Announce) -> None:
    """Starts the services in order, the last on the configured port, and stops them in reverse."""
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))
    async with contextlib.AsyncExitStack() as stack:
        for service in services:
            port = settings.grpc_port if service is services[-1] else 0
            address = await stack.enter_async_context(serving(service, settings, port))
            if service.name in directory.CONTROL_SERVICES:
                stack.enter_context(directory.listed(settings.home, service.name, address))
        await asyncio.to_thread(announce, address)
        while not stopping.is_set():  # a signal that lands on one of gRPC's threads does not wake the loop
            await asyncio.sleep(0.1)
