"""Which way a quantizing or training worker is started."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from greenroom.core.settings import Settings
from greenroom.workers.devices import Device
from greenroom.workers.launcher import WorkerHandle, launch


class Launch(Protocol):
    def __call__(
        self,
        service: str,
        job: dict[str, Any],
        device: Device,
        settings: Settings,
        others: Sequence[Device] = ...,
        variables: Mapping[str, str] = ...,
    ) -> contextlib.AbstractAsyncContextManager[WorkerHandle]: ...


def launcher(settings: Settings) -> Launch:
    if settings.runtime == "process":
        return launch
    from greenroom.kube import jobs

    return jobs.launch
