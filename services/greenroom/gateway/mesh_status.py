"""Collects what `greenroom status` shows: services, devices, leases, deployments and failing periodic work."""

import asyncio
import contextlib
import os
from collections.abc import Sequence

import grpc

from greenroom.core import VERSION
from greenroom.core.errors import GreenroomError
from greenroom.rpc.discovery import CONTROL_SERVICES
from greenroom.rpc.peers import HEALTH_SECONDS
from greenroom.rpc.server import Host
from greenroom.rpc.status import translating_rpc_errors
from greenroom.v1.deployer_pb2 import ListDeploymentsRequest
from greenroom.v1.gateway_pb2 import Mesh
from greenroom.v1.loops_pb2 import FailingLoop, ListFailingLoopsRequest
from greenroom.workers.budget import Budget
from greenroom.workers.devices import Hardware


async def describe(host: Host, http_url: str, hardware: Hardware, budget: Budget) -> Mesh:
    async def probe(name: str) -> Mesh.Service:
        if name == "gateway":  # other gateways may need TLS, so they are counted by their heartbeats
            replicas = len(host.peers.addresses(name)) or 1
            return Mesh.Service(name=name, address=host.address, status="serving", replicas=replicas)
        addresses = host.peers.addresses(name)
        serving = sum(await asyncio.gather(*map(host.peers.is_serving, addresses)))
        status = "serving" if serving else "unreachable"
        return Mesh.Service(name=name, address=next(iter(addresses), None), status=status, replicas=serving)

    async def failing_loops(address: str) -> Sequence[FailingLoop]:
        with contextlib.suppress(grpc.RpcError):  # `mesh.services` reports it as unreachable
            listing = host.peers.loops(address).ListFailingLoops(ListFailingLoopsRequest(), timeout=HEALTH_SECONDS)
            return (await listing).loops
        return []

    mesh = Mesh(
        version=VERSION, grpc_address=host.address, http_url=http_url, pid=os.getpid(), warnings=hardware.warnings
    )
    mesh.services.extend(await asyncio.gather(*map(probe, reversed(CONTROL_SERVICES))))
    others = [address for name in CONTROL_SERVICES if name != "gateway" for address in host.peers.addresses(name)]
    for loops in (host.loops.failing.values(), *await asyncio.gather(*map(failing_loops, others))):
        mesh.failing_loops.extend(loops)
    for device in hardware.devices:
        mesh.devices.add(name=device.name, description=device.description, memory_bytes=device.memory_bytes)
    for row in await budget.leases():
        mesh.leases.add(
            purpose=row.purpose,
            device=row.device,
            memory_bytes=row.memory_bytes,
            waiting_for=row.waiting_for,
            machine=row.machine or None,
        )
    with contextlib.suppress(GreenroomError), translating_rpc_errors():  # `mesh.services` reports it as unreachable
        mesh.deployments.extend((await host.peers.deployer.ListDeployments(ListDeploymentsRequest())).deployments)
    return mesh
