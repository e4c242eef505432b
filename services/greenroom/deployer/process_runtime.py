"""Runs predictors as child processes. If there are several replicas, the oldest runs them all."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection

import grpc

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import NotFound, Unavailable, WrongState
from greenroom.core.names import DeploymentName
from greenroom.core.progress import Report
from greenroom.deployer.holds import Holds
from greenroom.rpc.server import Host
from greenroom.v1.deployer_pb2 import Deployment, Template
from greenroom.v1.predictor_pb2 import DrainRequest, GetLoadRequest
from greenroom.workers.budget import Budget
from greenroom.workers.eviction import evict_one
from greenroom.workers.resident import ResidentWorker, State, Status, Workload

TIMEOUT_SECONDS = 2  # of the calls that ask a predictor whether it can be unloaded


class PredictorWorkload(Workload):
    service = kind = "predictor"

    def __init__(self, template: Template, host: Host) -> None:
        self.template, self._peers = template, host.peers
        self.name, self.purpose = template.deployment_id, f"serving {template.deployment_id}"
        self.payload = {"name": DeploymentName(self.name), "artifact": template.artifact_digest}
        self.payload |= {"engine": template.engine, "memory": template.memory_bytes}
        self.restart_policy = RetryPolicy.for_restarts(host.settings)

    async def prepare(self, report: Report) -> int:
        return self.template.memory_bytes

    async def is_healthy(self, address: str) -> bool:
        return await self._peers.is_serving(address)

    async def idle_seconds(self, address: str) -> float | None:
        with contextlib.suppress(grpc.RpcError):
            load = await self._peers.predictor(address).GetLoad(GetLoadRequest(), timeout=TIMEOUT_SECONDS)
            return None if load.requests else load.idle_seconds
        return None

    async def drain(self, address: str) -> bool:
        try:
            await self._peers.predictor(address).Drain(DrainRequest(), timeout=TIMEOUT_SECONDS)
        except grpc.aio.AioRpcError as error:
            return error.code() != grpc.StatusCode.FAILED_PRECONDITION
        return True


class ProcessRuntime:
    def __init__(self, host: Host, holds: Holds, budget: Budget) -> None:
        self._host, self._holds, self._budget = host, holds, budget
        self._predictors: dict[str, ResidentWorker[PredictorWorkload]] = {}  # by deployment id
        self._lock = asyncio.Lock()

    async def reconcile(self, ids: Collection[str] | None = None) -> None:
        if self._is_leader:
            await asyncio.shield(self._reconcile(ids))

    async def until_ready(self, template: Template) -> AsyncIterator[Deployment]:
        if not self._is_leader:
            raise Unavailable("this deployer is a standby for another")
        if template.deployment_id not in self._predictors:
            await self.reconcile([template.deployment_id])
        removed = NotFound(f"{DeploymentName(template.deployment_id)} has been removed")
        if not (worker := self._predictors.get(template.deployment_id)):
            raise removed
        async for status in worker.load():
            if status.state is State.STOPPED:
                raise removed
            if status.state is State.FAILED:
                raise WrongState(f"the predictor cannot start: {status.error}")
            yield self._to_deployment(worker, status)

    async def describe(self) -> dict[str, Deployment]:
        return {key: self._to_deployment(worker, worker.status) for key, worker in self._predictors.items()}

    async def evict(self) -> None:
        """Unloads an idle predictor, if other work is waiting for its memory."""
        workers = {str(DeploymentName(key)): worker for key, worker in self._predictors.items()}
        await evict_one(workers, self._budget, self._host.settings.idle_seconds)

    async def aclose(self) -> None:
        await asyncio.gather(*(worker.stop() for worker in self._predictors.values()))

    @property
    def _is_leader(self) -> bool:
        return self._host.replica is None or self._host.replica.is_oldest

    async def _reconcile(self, ids: Collection[str] | None) -> None:
        async with self._lock:
            desired = {
                deployment_id: template
                for deployment_id, (template, holders) in (await self._holds.desired(ids)).items()
                if holders and not template.endpoint
            }
            for deployment_id in [*(self._predictors if ids is None else ids)]:
                if deployment_id in self._predictors and deployment_id not in desired:
                    await self._predictors.pop(deployment_id).stop()
            for deployment_id, template in desired.items():
                if deployment_id not in self._predictors:
                    worker = ResidentWorker(PredictorWorkload(template, self._host), self._budget, self._host.settings)
                    self._predictors[deployment_id] = worker
                    if ids is None:  # nobody asked for it, as after a restart, so it must not evict another
                        await worker.start_if_it_fits()
                    else:
                        worker.start()

    def _to_deployment(self, worker: ResidentWorker[PredictorWorkload], status: Status) -> Deployment:
        template, restarts = worker.workload.template, worker.restarts
        deployment = Deployment(name=DeploymentName(template.deployment_id), template=template, restarts=restarts)
        match status.state:
            case State.READY:
                deployment.state, deployment.address = Deployment.STATE_READY, status.address
                machine = self._host.settings.machine_name or None
                deployment.MergeFrom(Deployment(device=status.device, pid=status.pid, machine=machine))
            case State.STARTING:
                deployment.state, deployment.reason = Deployment.STATE_STARTING, status.activity
            case State.FAILED:
                deployment.state, deployment.reason = Deployment.STATE_FAILED, str(status.error)
            case _:
                deployment.state = Deployment.STATE_IDLE
                deployment.reason = "unloaded to free memory; a request loads it"
        return deployment
