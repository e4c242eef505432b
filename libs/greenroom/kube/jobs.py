"""A worker in a Kubernetes Job. `runner` is the other end.

The Job's pod calls back for its order, and so is tied to this process as a child is: its manifest holds nothing of the
user's, its news arrive as a child's do, and it stops when this process is gone.
"""

import asyncio
import contextlib
import json
import math
import os
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from google.protobuf.empty_pb2 import Empty
from opentelemetry import propagate

from greenroom.core.aio.tasks import stop
from greenroom.core.errors import GreenroomError, NotFound, Unavailable, WrongState
from greenroom.core.settings import Settings
from greenroom.kube import pods
from greenroom.kube.api import JOB, POD, KubernetesApi, Manifest
from greenroom.rpc.policy import PINGS
from greenroom.rpc.server import Service, serving
from greenroom.v1 import tether_pb2 as pb
from greenroom.v1 import tether_pb2_grpc as stubs
from greenroom.workers.devices import Device
from greenroom.workers.launcher import Message as Said
from greenroom.workers.launcher import WorkerHandle, error_message

POLL_SECONDS = 1.0
LAST_WORDS_SECONDS = 10  # for the cluster to say why a pod that has let go has died
KEPT_SECONDS = 3600


def manifest(name: str, service: str, address: str, device: Device, devices: int, settings: Settings) -> Manifest:
    variables = {pods.TETHER_VARIABLE: f"{address}/{name}"}
    own = pods.container(settings, service, "greenroom.kube.runner", variables, devices, ["HF_TOKEN"])
    own["resources"] = pods.resources(settings, device.memory_bytes, devices)
    labels = pods.labels(settings, "worker")
    return {
        "apiVersion": JOB.version,
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "backoffLimit": 0,  # the service knows which failures are worth another try
            # So the cluster removes a Job whose launcher has died, even one that never starts.
            "activeDeadlineSeconds": math.ceil(settings.kubernetes.start_seconds) + KEPT_SECONDS,
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            "template": {"metadata": {"labels": labels}, "spec": pods.pod(settings, own) | {"restartPolicy": "Never"}},
        },
    }


class JobChannel(WorkerHandle, stubs.TetherServiceServicer):
    def __init__(self, name: str, order: dict[str, Any]) -> None:
        self._name, self._order = name, order
        self._said: asyncio.Queue[Said] = asyncio.Queue()
        self._attach_time = self._detach_time = 0.0
        self.released = asyncio.Event()

    async def Attach(self, request: pb.AttachRequest, context: Any) -> AsyncIterator[pb.AttachResponse]:
        self._check(request.job)
        if self._attach_time:
            raise WrongState(f"another pod of {self._name} has its order")
        self._attach_time = time.monotonic()
        try:
            yield pb.AttachResponse(order=json.dumps(self._order))
            await self.released.wait()
        finally:
            self._detach_time = time.monotonic()

    async def Tell(self, request: pb.TellRequest, context: Any) -> Empty:
        self._check(request.job)
        self._said.put_nowait(json.loads(request.message))
        return Empty()

    async def message(self) -> Said:
        return await self._said.get()

    async def watch(self, api: KubernetesApi, start_seconds: float) -> None:
        """Says what the pod cannot: why it has not started, or why it has died. Once it runs, it has no deadline."""
        deadline, is_unlimited = time.monotonic() + start_seconds, False
        try:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                if not self._attach_time or self._detach_time:
                    await self._look(api, deadline)
                elif not is_unlimited:
                    with contextlib.suppress(Unavailable, NotFound):
                        await api.change(JOB, self._name, {"spec": {"activeDeadlineSeconds": None}})
                        is_unlimited = True
        except GreenroomError as error:
            self._said.put_nowait(error_message(error))

    async def _look(self, api: KubernetesApi, deadline: float) -> None:
        job: Manifest | None = {}
        reason = ""
        with contextlib.suppress(Unavailable):
            job = await api.get(JOB, self._name)
            reason = pods.not_running_reason(await api.list(POD, {"batch.kubernetes.io/job-name": self._name}))
        if job is None:
            raise Unavailable(f"the Job {self._name} was deleted")
        conditions = job.get("status", {}).get("conditions", [])
        failed = [each for each in conditions if each["type"] == "Failed" and each["status"] == "True"]
        if failed or (self._detach_time and (reason or time.monotonic() > self._detach_time + LAST_WORDS_SECONDS)):
            cause = reason or next(map(pods.describe_status, failed), "its pod is gone")
            raise Unavailable(f"the Job {self._name} has failed: {cause}")
        if not self._attach_time:
            if time.monotonic() > deadline:
                raise WrongState(f"the Job {self._name} did not start in time: {reason or 'it has no pod'}")
            self._said.put_nowait({"progress": [f"waiting for the Job {self._name}: {reason or 'pending'}", 0, 0]})

    def _check(self, job: str) -> None:
        if job != self._name:
            raise NotFound(f"the Job {job} is no longer wanted")


@contextlib.asynccontextmanager
async def launch(
    service: str,
    job: dict[str, Any],
    device: Device,
    settings: Settings,
    others: Sequence[Device] = (),
    variables: Mapping[str, str] = {},
) -> AsyncIterator[WorkerHandle]:
    """As `workers.launcher.launch`."""
    pods.check(settings)
    name, devices = f"{settings.kubernetes.mesh[:36]}-{service}-{os.urandom(5).hex()}", 1 + len(others)
    trace: dict[str, str] = {}
    propagate.inject(trace)
    tether = JobChannel(
        name, {"service": service, "job": job, "ranks": devices, "variables": {**variables}, "trace": trace}
    )
    declared = Service(
        service,
        pb.DESCRIPTOR,
        stubs.add_TetherServiceServicer_to_server,
        lambda _: contextlib.nullcontext(tether),
        options=tuple(PINGS),
    )
    api = await asyncio.to_thread(KubernetesApi, settings)

    async with serving(declared, settings.model_copy(update={"metrics_port": 0})) as host:
        watching = []
        try:
            await api.apply(JOB, manifest(name, service, host.address, device, devices, settings))
            watching.append(asyncio.create_task(tether.watch(api, settings.kubernetes.start_seconds)))
            yield tether
        finally:
            await stop(*watching)
            tether.released.set()
            with contextlib.suppress(GreenroomError):
                await api.delete(JOB, name)
