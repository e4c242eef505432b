"""Starting a worker process and following it. `child` is the other end.

The job is one JSON line on the worker's standard input, which then stays open: its end tells the worker that
its parent is gone. Progress, results and errors come back as JSON lines on standard output.
Several processes are started by torchrun. They share both pipes, so their job is in a variable instead.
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
from greenroom.core.settings import MIB, Settings
from greenroom.workers import processes
from greenroom.workers.devices import Device, environment

MAX_LOG_BYTES = 64 * MIB
STOP_SECONDS = 5
LAUNCH_VARIABLE = "GREENROOM_WORKER_ORDER"


Message = dict[str, Any]


class WorkerHandle(abc.ABC):
    """A worker, wherever it runs."""

    @abc.abstractmethod
    async def message(self) -> Message:
        """The next. Raises Unavailable if the worker has died."""

    async def result(self, report: Report) -> Any:
        """The worker's next result. Raises its error."""
        while True:
            match await self.message():
                case {"progress": [activity, done, total]}:
                    report(activity, done, total)
                case {"result": result}:
                    return result
                case {"error": [status, message, faults]}:
                    raise GreenroomError.of_status(status, message, [Fault(*fault) for fault in faults])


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
    return {"error": [error.status, str(error), error.faults]}


@contextlib.asynccontextmanager
async def launch(
    service: str,
    job: dict[str, Any],
    device: Device,
    settings: Settings,
    others: Sequence[Device] = (),
    variables: Mapping[str, str] = {},
    own_log: bool = True,
) -> AsyncIterator[WorkerProcess]:
    """Runs the `worker` module of a service for as long as the block lasts; once more on each of the `others`."""
    trace: dict[str, str] = {}
    propagate.inject(trace)
    order: dict[str, Any] = {"settings": settings.model_dump(mode="json"), "trace": trace, "job": job}
    order |= {"device": device.kind, "device_bytes": device.memory_bytes}
    arguments, variables = ["-m", f"greenroom.{service}.worker"], {**variables, **environment(device, settings)}
    meeting = settings.home / "run" / f"rendezvous-{os.urandom(8).hex()}"
    if others:
        order["environments"] = [environment(each, settings) for each in (device, *others)]
        torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={1 + len(others)}", "--local-addr=127.0.0.1"]
        # They meet in files, since any account could write to a TCP store, and then talk over loopback alone.
        meeting.mkdir(parents=True)
        order["rendezvous"] = str(meeting / "ranks")
        rendezvous = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={meeting / 'torchrun'}"]
        arguments = [*torchrun, *rendezvous, *arguments]
        variables |= {
            LAUNCH_VARIABLE: json.dumps(order),
            "PYTHONSAFEPATH": "1",
            "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        }
        variables |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo") if psutil.LINUX else {}
    logs = settings.home / "logs" / "workers"
    logs.mkdir(parents=True, exist_ok=True)
    disk.trim(logs, MAX_LOG_BYTES)
    log = logs / f"{service}-{os.urandom(4).hex()}.log"
    with log.open("ab") as stderr:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", *arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=stderr if own_log else None,
            env=os.environ | variables,
            start_new_session=True,  # a Ctrl-C is for the parent, which ends its workers in order
            limit=16 * MIB,
        )
    assert process.stdin
    record = processes.workers_folder(settings.home) / f"{process.pid}.json"
    try:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes.remember(record, process.pid)
        process.stdin.write(b"" if others else json.dumps(order).encode() + b"\n")
        yield WorkerProcess(service, process, log if own_log else None)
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
            record.unlink(missing_ok=True)
            disk.remove(meeting)
            disk.remove(processes.scratch_folder(settings.home, process.pid))
            if not log.stat().st_size:
                log.unlink()
