"""Starting a worker process and reading its messages. `child` is the worker's side.

The launch message, with the payload and the settings, is one JSON line on the worker's standard input. That pipe then
stays open, so its end tells the worker that the parent is gone. Progress, results and errors come back as JSON lines
on standard output. Ranks that torchrun starts share both pipes, so they get the launch message in a variable.
"""

import abc
import asyncio
import contextlib
import json
import os
import signal
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
from opentelemetry import propagate

from greenroom.core.errors import Fault, GreenroomError, Unavailable
from greenroom.core.io import disk
from greenroom.core.progress import Report
from greenroom.core.settings import Settings
from greenroom.core.units import MIB
from greenroom.workers import processes
from greenroom.workers.devices import Device, environment

MAX_LOG_BYTES = 64 * MIB
STOP_SECONDS = 5
LAUNCH_VARIABLE = "GREENROOM_WORKER_LAUNCH"
TORCHRUN_VARIABLES = {"PYTHONSAFEPATH": "1", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
TORCHRUN_VARIABLES |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"} if psutil.LINUX else {}

Payload = dict[str, Any]  # what a service tells its worker to do, as JSON
Message = dict[str, Any]


class WorkerHandle(abc.ABC):
    """The parent's handle on a worker, which may be a child process or a Kubernetes Job."""

    @abc.abstractmethod
    async def message(self) -> Message:
        """The worker's next message. Raises Unavailable if the worker has died."""

    async def result(self, report: Report) -> Any:
        """Reports the worker's progress until its next result. Raises the worker's error, as the same class."""
        while True:
            match await self.message():
                case {"progress": [activity, done, total]}:
                    report(activity, done, total)
                case {"result": result}:
                    return result
                case {"error": [kind, message, faults]}:
                    raise GreenroomError.of_kind(kind, message, [Fault(*fault) for fault in faults])


class WorkerProcess(WorkerHandle):
    def __init__(self, name: str, process: asyncio.subprocess.Process, log: Path | None) -> None:
        self._name, self._process, self._log = name, process, log
        self.pid = process.pid

    async def message(self) -> Message:
        assert self._process.stdout
        if (line := await self._process.stdout.readline()).endswith(b"\n"):
            return dict(json.loads(line))
        code = await self._process.wait()
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        hint = " (as happens when memory runs out)" if code == -9 else ""
        raise Unavailable(f"the {self._name} worker {how}{hint}" + (f"; its log is {self._log}" if self._log else ""))


def error_message(error: GreenroomError) -> Message:
    return {"error": [error.kind, str(error), error.faults]}


@contextlib.asynccontextmanager
async def launch(
    service: str,
    payload: Payload,
    device: Device,
    settings: Settings,
    other_devices: Sequence[Device] = (),
    variables: Mapping[str, str] = {},
    log_to_file: bool = True,
) -> AsyncIterator[WorkerProcess]:
    """Runs a service's `worker` module for as long as the block lasts, with one more rank on each other device."""
    trace: dict[str, str] = {}
    propagate.inject(trace)
    message: Message = {"settings": settings.model_dump(mode="json"), "trace": trace, "payload": payload}
    message |= {"device": device.kind, "device_bytes": device.memory_bytes}
    arguments, variables = ["-m", f"greenroom.{service}.worker"], {**variables, **environment(device, settings)}
    rendezvous = settings.home / "run" / f"rendezvous-{os.urandom(8).hex()}"
    if other_devices:
        rendezvous.mkdir(parents=True)
        message["rendezvous"] = str(rendezvous / "ranks")
        message["environments"] = [environment(each, settings) for each in (device, *other_devices)]
        arguments = [*_torchrun_arguments(1 + len(other_devices), rendezvous), *arguments]
        variables |= {LAUNCH_VARIABLE: json.dumps(message), **TORCHRUN_VARIABLES}
    logs = settings.home / "logs" / "workers"
    logs.mkdir(parents=True, exist_ok=True)
    disk.trim(logs, MAX_LOG_BYTES)
    log = logs / f"{service}-{os.urandom(4).hex()}.log"
    with log.open("ab") as stderr:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", *arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=stderr if log_to_file else None,
            env=os.environ | variables,
            start_new_session=True,  # Ctrl-C reaches only the parent, which then stops its workers
            limit=16 * MIB,
        )
    assert process.stdin
    pid_file = processes.workers_folder(settings.home) / f"{process.pid}.json"
    try:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes.write_pid_file(pid_file, process.pid)
        process.stdin.write(b"" if other_devices else json.dumps(message).encode() + b"\n")
        yield WorkerProcess(service, process, log if log_to_file else None)
    finally:
        process.stdin.close()
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), STOP_SECONDS)
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
            processes.kill_group(process.pid)
            pid_file.unlink(missing_ok=True)
            disk.remove(rendezvous)
            disk.remove(processes.scratch_folder(settings.home, process.pid))
            if not log.stat().st_size:
                log.unlink()


def _torchrun_arguments(ranks: int, rendezvous: Path) -> list[str]:
    """The ranks meet through a file, since any account could write to a TCP store, and then talk over loopback."""
    store = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={rendezvous / 'torchrun'}"]
    return ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1", *store]
