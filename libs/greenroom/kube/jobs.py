"""Running a worker as a Kubernetes Job. `runner` is the pod's side.

The pod calls back for its payload over a stream, which ties it to this process as a pipe ties a child. So the manifest
holds no user data, messages arrive as they would from a child, and the pod stops when this process is gone.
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

from greenroom.core.aio.tasks import run_periodically
from greenroom.core.errors import GreenroomError, NotFound, Unavailable, WrongState
from greenroom.core.settings import Settings
from greenroom.kube import pods
from greenroom.kube.api import JOB, POD, KubernetesApi, Manifest
from greenroom.rpc.policy import PINGS
from greenroom.rpc.server import Service, serving
from greenroom.v1 import tether_pb2 as pb
from greenroom.v1 import tether_pb2_grpc as stubs
from greenroom.workers.devices import Device
from greenroom.workers.launcher import Message, Payload, WorkerHandle, error_message

POLL_SECONDS = 1.0
STATUS_DELAY_SECONDS = 10  # how long the cluster may take to say why a pod that disconnected has died
RETENTION_SECONDS = 3600


def manifest(name: str, service: str, address: str, device: Device, devices: int, settings: Settings) -> Manifest:
    variables = {pods.CHANNEL_VARIABLE: f"{address}/{name}"}
    container = pods.container(settings, service, "greenroom.kube.runner", variables, devices, ["HF_TOKEN"])
    container["resources"] = pods.resources(settings, device.memory_bytes, devices)
    labels = pods.labels(settings, "worker")
    return {
        "apiVersion": JOB.version,
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "backoffLimit": 0,  # the service decides which failures are worth another try
            # With these, the cluster removes a Job whose launcher has died, even if the Job never starts.
            "activeDeadlineSeconds": math.ceil(settings.kubernetes.start_seconds) + RETENTION_SECONDS,
            "ttlSecondsAfterFinished": RETENTION_SECONDS,
            "template": {
                "metadata": {"labels": labels},
                "spec": pods.pod(settings, container) | {"restartPolicy": "Never"},
            },
        },
    }


class JobChannel(WorkerHandle, stubs.TetherServiceServicer):
    """Serves one Job's pod: sends it the launch message, and queues the messages of its worker."""

    def __init__(self, name: str, launch_message: Message) -> None:
        self._name, self._launch_message = name, launch_message
        self._messages: asyncio.Queue[Message] = asyncio.Queue()
        self._attach_time = self._detach_time = 0.0
        self._is_deadline_lifted, self.released = False, asyncio.Event()

    async def Attach(self, request: pb.AttachRequest, context: Any) -> AsyncIterator[pb.AttachResponse]:
        self._require_job(request.job)
        if self._attach_time:
            raise WrongState(f"another pod of {self._name} is already attached")
        self._attach_time = time.monotonic()
        try:
            yield pb.AttachResponse(order=json.dumps(self._launch_message))
            await self.released.wait()
        finally:
            self._detach_time = time.monotonic()

    async def Tell(self, request: pb.TellRequest, context: Any) -> Empty:
        self._require_job(request.job)
        self._messages.put_nowait(json.loads(request.message))
        return Empty()

    async def message(self) -> Message:
        return await self._messages.get()

    async def poll(self, api: KubernetesApi, deadline: float) -> None:
        """Asks the cluster why the pod has not started or has died, or lifts the Job's deadline once it runs."""
        try:
            if not self._attach_time or self._detach_time:
                await self._check_status(api, deadline)
            elif not self._is_deadline_lifted:
                with contextlib.suppress(Unavailable, NotFound):
                    await api.merge_patch(JOB, self._name, {"spec": {"activeDeadlineSeconds": None}})
                    self._is_deadline_lifted = True
        except GreenroomError as error:
            self._messages.put_nowait(error_message(error))

    async def _check_status(self, api: KubernetesApi, deadline: float) -> None:
        job: Manifest | None = {}
        reason = ""
        with contextlib.suppress(Unavailable):
            job = await api.get(JOB, self._name)
            reason = pods.not_running_reason(await api.list(POD, {"batch.kubernetes.io/job-name": self._name}))
        if job is None:
            raise Unavailable(f"the Job {self._name} was deleted")
        failed = pods.conditions(job.get("status", {}), "Failed", "True")
        if failed or (self._detach_time and (reason or time.monotonic() > self._detach_time + STATUS_DELAY_SECONDS)):
            cause = reason or next(map(pods.describe_status, failed), "its pod is gone")
            raise Unavailable(f"the Job {self._name} has failed: {cause}")
        if not self._attach_time:
            if time.monotonic() > deadline:
                raise WrongState(f"the Job {self._name} did not start in time: {reason or 'it has no pod'}")
            self._messages.put_nowait({"progress": [f"waiting for the Job {self._name}: {reason or 'pending'}", 0, 0]})

    def _require_job(self, job: str) -> None:
        if job != self._name:
            raise NotFound(f"the Job {job} is no longer wanted")


@contextlib.asynccontextmanager
async def launch(
    service: str,
    payload: Payload,
    device: Device,
    settings: Settings,
    other_devices: Sequence[Device] = (),
    variables: Mapping[str, str] = {},
) -> AsyncIterator[WorkerHandle]:
    """Runs a service's `worker` module in a Job for as long as the block lasts."""
    pods.check(settings)
    name, devices = f"{settings.kubernetes.mesh[:36]}-{service}-{os.urandom(5).hex()}", 1 + len(other_devices)
    trace: dict[str, str] = {}
    propagate.inject(trace)
    launch_message = {"service": service, "job": payload, "ranks": devices, "variables": {**variables}, "trace": trace}
    channel = JobChannel(name, launch_message)
    channel_service = Service(
        service,
        pb.DESCRIPTOR,
        stubs.add_TetherServiceServicer_to_server,
        lambda _: contextlib.nullcontext(channel),
        options=tuple(PINGS),
    )
    api = await asyncio.to_thread(KubernetesApi, settings)

    async with serving(channel_service, settings.model_copy(update={"metrics_port": 0})) as host:
        try:
            await api.apply(JOB, manifest(name, service, host.address, device, devices, settings))
            deadline = time.monotonic() + settings.kubernetes.start_seconds
            async with run_periodically(lambda: channel.poll(api, deadline), POLL_SECONDS):
                yield channel
        finally:
            channel.released.set()
            with contextlib.suppress(GreenroomError):
                await api.delete(JOB, name)
