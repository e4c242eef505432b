"""Chooses how quantizing and training workers are launched: as child processes, or as Kubernetes Jobs."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Protocol

from greenroom.core.settings import Settings
from greenroom.workers.devices import Device
from greenroom.workers.launcher import Payload, WorkerHandle, launch


class Launch(Protocol):
    def __call__(
        self,
        service: str,
        payload: Payload,
        device: Device,
        settings: Settings,
        other_devices: Sequence[Device] = ...,
        variables: Mapping[str, str] = ...,
    ) -> contextlib.AbstractAsyncContextManager[WorkerHandle]: ...


def launcher(settings: Settings) -> Launch:
    if settings.runtime == "process":
        return launch
    from greenroom.kube import jobs  # the Kubernetes client is slow to import

    return jobs.launch
