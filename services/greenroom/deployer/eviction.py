"""Making room: when work waits for a device's memory, the predictor there that has been idle longest goes."""

import contextlib
from collections.abc import Iterable

import grpc

from greenroom.deployer.supervisor import Supervisor
from greenroom.rpc.server import Host
from greenroom.v1.deployer_pb2 import Deployment
from greenroom.v1.predictor_pb2 import DrainRequest, GetLoadRequest
from greenroom.workers.budget import Budget

CHECK_SECONDS, ANSWER_SECONDS = 1, 2


async def make_room(supervisors: Iterable[Supervisor], budget: Budget, host: Host) -> None:
    if not (devices := await budget.shortages()):
        return
    in_use, idle = {row.uses for row in await budget.leases()}, []
    for supervisor in list(supervisors):
        state = supervisor.deployment
        if state.state == Deployment.STATE_READY and state.device in devices and state.name not in in_use:
            with contextlib.suppress(grpc.RpcError):
                load = await host.peers.predictor(state.address).GetLoad(GetLoadRequest(), timeout=ANSWER_SECONDS)
                if not load.requests and load.idle_seconds >= host.settings.idle_seconds:
                    idle.append((load.idle_seconds, state.address, supervisor))
    if idle:
        _, address, supervisor = max(idle, key=lambda candidate: candidate[0])
        try:
            await host.peers.predictor(address).Drain(DrainRequest(), timeout=ANSWER_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.FAILED_PRECONDITION:  # a request has just come
                return
        await supervisor.unload()
