"""The mesh as the gateway sees it."""

import asyncio
import contextlib
import os

from greenroom.core import VERSION
from greenroom.core.errors import GreenroomError
from greenroom.rpc.directory import CONTROL_SERVICES
from greenroom.rpc.server import Host
from greenroom.rpc.status import translated
from greenroom.v1.deployer_pb2 import ListDeploymentsRequest
from greenroom.v1.gateway_pb2 import Mesh
from greenroom.workers.budget import Budget
from greenroom.workers.devices import Hardware


async def describe(host: Host, http_url: str, hardware: Hardware, budget: Budget) -> Mesh:
    async def probe(name: str) -> Mesh.Service:
        address = host.address if name == "gateway" else host.peers.address(name)
        is_serving = address is not None and await host.peers.is_serving(address)
        return Mesh.Service(name=name, address=address, status="serving" if is_serving else "unreachable")

    mesh = Mesh(
        version=VERSION, grpc_address=host.address, http_url=http_url, pid=os.getpid(), warnings=hardware.warnings
    )
    mesh.services.extend(await asyncio.gather(*map(probe, reversed(CONTROL_SERVICES))))
    for device in hardware.devices:
        mesh.devices.add(name=device.name, description=device.description, memory_bytes=device.memory_bytes)
    for row in await budget.leases():
        mesh.leases.add(
            purpose=row.purpose, device=row.device, memory_bytes=row.memory_bytes, waiting_for=row.waiting_for
        )
    with contextlib.suppress(GreenroomError), translated():  # `services` says that it is unreachable
        mesh.deployments.extend((await host.peers.deployer.ListDeployments(ListDeploymentsRequest())).deployments)
    return mesh
