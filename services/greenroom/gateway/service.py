"""Starts and stops the gateway: its objects, its HTTP server, its workflows and its periodic work."""

import contextlib
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from greenroom.core.db.database import Database
from greenroom.gateway.api.servicer import GatewayServicer
from greenroom.gateway.components import Components
from greenroom.gateway.http import all_routes
from greenroom.protocols.server import serving_http
from greenroom.rpc.server import Host, Service
from greenroom.v1.gateway_pb2 import DESCRIPTOR
from greenroom.v1.gateway_pb2_grpc import add_GatewayServiceServicer_to_server
from greenroom.workers.budget import Budget
from greenroom.workers.devices import working_hardware

LOOP_SECONDS = 30


@contextlib.asynccontextmanager
async def open_gateway(host: Host, clock: Callable[[], float] = time.time) -> AsyncIterator[GatewayServicer]:
    settings, hardware = host.settings, working_hardware(host.settings)
    with (
        contextlib.closing(Database(settings, Path(__file__).parent)) as database,
        contextlib.closing(Budget(settings, hardware.devices)) as budget,
    ):
        gateway = Components(host, database, hardware, budget, clock)
        servicer = GatewayServicer(gateway)
        routes = all_routes(servicer, gateway.authorizer, gateway.chats)
        resume_seconds = min(LOOP_SECONDS, settings.takeover_seconds)
        async with (
            serving_http(routes, settings, gateway.authorizer.asks_for_tokens) as gateway.http_url,
            gateway.workflows.running(host),
            host.loops.every(resume_seconds, "resuming submissions", gateway.lifecycle.resume_all),
            host.loops.every(resume_seconds, "resuming evaluations", gateway.evaluation_requests.resume_all),
            host.loops.every(LOOP_SECONDS, "retirement", gateway.retirement.enforce),
            host.loops.every(LOOP_SECONDS, "tearing down retired submissions", gateway.retirement.tear_down_overdue),
            host.loops.every(LOOP_SECONDS, "promoting challengers", gateway.promotions.review),
        ):
            yield servicer


SERVICE = Service("gateway", DESCRIPTOR, add_GatewayServiceServicer_to_server, open_gateway, is_front=True)
