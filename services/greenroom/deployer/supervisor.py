"""Keeps one predictor process running."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

from greenroom.core.aio import retries
from greenroom.core.aio.tasks import cancel_once, stop
from greenroom.core.errors import GreenroomError, NotFound, Unavailable, WrongState, explain
from greenroom.rpc.server import Host
from greenroom.v1.deployer_pb2 import Deployment, Template
from greenroom.workers.budget import Budget
from greenroom.workers.devices import Device
from greenroom.workers.launcher import WorkerProcess, launch

log = logging.getLogger(__name__)
STEADY_SECONDS = 60  # a predictor that ran this long starts with a clean slate
PROBE_SECONDS, MISSED_PROBES, DYING_SECONDS = 10, 6, 5


class Supervisor:
    def __init__(self, template: Template, host: Host, budget: Budget) -> None:
        self.template, self._host, self._budget = template, host, budget
        self._restarts, self._changed, self._stopped = 0, asyncio.Event(), False
        self._start()

    async def until_ready(self) -> AsyncIterator[Deployment]:
        """The deployment at each change, up to when it is ready. One that had failed gets another try."""
        if self.deployment.state == Deployment.STATE_FAILED and not self._stopped:
            self._start()
        while True:
            if self.deployment.state == Deployment.STATE_IDLE and not self._stopped:
                self._start()
            deployment, changed = self.deployment, self._changed
            if self._stopped:
                raise NotFound(f"{deployment.name} has been removed")
            if deployment.state == Deployment.STATE_FAILED:
                raise WrongState(f"the predictor cannot start: {deployment.reason}")
            if deployment.state == Deployment.STATE_READY and not await self._host.peers.is_serving(deployment.address):
                with contextlib.suppress(TimeoutError):  # one that is dying closes its port some time before it exits
                    await asyncio.wait_for(changed.wait(), DYING_SECONDS)
                    continue
            yield deployment
            if deployment.state == Deployment.STATE_READY:
                return
            await changed.wait()

    async def next_change(self) -> None:
        await self._changed.wait()

    async def unload(self) -> None:
        task = self._task
        cancel_once(task)
        self._become(Deployment(state=Deployment.STATE_IDLE, reason="unloaded to free memory; a request loads it"))
        await stop(task)

    async def stop(self) -> None:
        self._stopped = True
        self._changed.set()
        await stop(self._task)

    def _start(self) -> None:
        self.has_memory = False
        self._starting("starting")
        self._task = asyncio.create_task(self._keep_running())

    async def _keep_running(self) -> None:
        name, memory_bytes = self.template.deployment_id, self.template.memory_bytes
        while True:
            try:
                # Held across restarts, or a waiting model would take the place of one that crashed.
                async with self._budget.lease(f"serving {name}", self._starting, memory_bytes=memory_bytes) as lease:
                    self.has_memory = True
                    failure = await self._restart_until_hopeless(lease.device)
            except Unavailable as lost_lease:
                self._starting(f"restarting: {lost_lease}")
                continue
            except Exception as cause:
                failure = explain(cause)
            self._become(Deployment(state=Deployment.STATE_FAILED, reason=str(failure)))
            return

    async def _restart_until_hopeless(self, device: Device) -> GreenroomError:
        failures, settings = 0, self._host.settings
        while True:
            started = time.monotonic()
            try:
                await self._run(device)
            except Exception as cause:
                error = explain(cause)
            was_steady = self.deployment.state == Deployment.STATE_READY and time.monotonic() - started > STEADY_SECONDS
            failures = 1 if was_steady else failures + 1
            log.warning("%s: %s", self.deployment.name, error)
            if not isinstance(error, Unavailable) or failures >= settings.max_attempts:
                return error
            self._restarts += 1
            self._starting(f"restarting: {error}")
            await asyncio.sleep(retries.pause(settings, failures))

    async def _run(self, device: Device) -> None:
        """Ends only with an error."""
        name = self.template.deployment_id
        job: dict[str, object] = {
            "artifact": self.template.artifact_digest,
            "engine": self.template.engine,
            "name": self.deployment.name,
        }
        job["memory"] = self.template.memory_bytes
        async with contextlib.AsyncExitStack() as stack:
            async with self._budget.lease(f"loading {name}", self._starting, exclusive=True, device=device.name):
                self._starting(f"loading on {device.name}")
                worker = await stack.enter_async_context(launch("predictor", job, device, self._host.settings))
                address = await worker.result(self._starting)
            ready = Deployment(state=Deployment.STATE_READY, address=address, device=device.name, pid=worker.pid)
            ready.MergeFrom(Deployment(machine=self._host.settings.own_machine or None))
            self._become(ready)
            await self._watch(worker, address)

    async def _watch(self, worker: WorkerProcess, address: str) -> None:
        missed = 0
        while missed < MISSED_PROBES:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(worker.result(self._starting), PROBE_SECONDS)  # raises when it dies
            missed = 0 if await self._host.peers.is_serving(address) else missed + 1
        raise Unavailable("the predictor stopped answering health checks")

    def _starting(self, reason: str, done: int = 0, total: int = 0) -> None:
        self._become(Deployment(state=Deployment.STATE_STARTING, reason=reason))

    def _become(self, state: Deployment) -> None:
        state.MergeFrom(
            Deployment(
                name=f"deployments/{self.template.deployment_id}", template=self.template, restarts=self._restarts
            )
        )
        self.deployment: Deployment = state
        self._changed.set()
        self._changed = asyncio.Event()
