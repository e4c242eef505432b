"""The worker's side of a worker process. `launcher` is the parent's side, and describes the protocol."""

import gc
import json
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from opentelemetry import context, propagate

from greenroom.core.errors import GreenroomError, as_greenroom_error
from greenroom.core.settings import Settings
from greenroom.core.telemetry.setup import Telemetry, log_to
from greenroom.workers import processes
from greenroom.workers.launcher import LAUNCH_VARIABLE, Payload, error_message

FLUSH_SECONDS = 2
REPORT_SECONDS = 0.1


class Child:
    """What a worker is given: its payload, device and settings, and a channel to its parent."""

    def __init__(self, service: str) -> None:
        self._channel = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # whatever a library prints goes to the log
        log_to(logging.StreamHandler())
        line = os.environ.pop(LAUNCH_VARIABLE, "") or sys.stdin.buffer.readline()
        if not line:  # the parent has already died
            os._exit(1)
        launch = json.loads(line)
        self.rank, self.ranks = 0, len(launch.get("environments", [None]))
        if self.ranks > 1:
            self.rank = int(os.environ["LOCAL_RANK"])
            os.environ.update(launch["environments"][self.rank])
        self.rendezvous: str = launch.get("rendezvous", "")  # the file through which the ranks find one another
        self.payload: Payload = launch["payload"]
        self.device: str = launch["device"]
        self.device_bytes: int = launch["device_bytes"]
        self.settings = Settings(**launch["settings"] | {"metrics_port": 0})
        self.scratch = processes.scratch_folder(self.settings.home, os.getppid() if self.ranks > 1 else os.getpid())
        self.telemetry = Telemetry(service, self.settings)
        context.attach(propagate.extract(launch["trace"]))
        self._sending, self._exiting = threading.Lock(), threading.Lock()
        self._activity, self._report_time = "", 0.0

    def report(self, activity: str, done: int = 0, total: int = 0) -> None:
        """Sends progress, but drops updates of one activity that follow each other closely."""
        if activity != self._activity or done == total or time.monotonic() > self._report_time + REPORT_SECONDS:
            self._activity, self._report_time = activity, time.monotonic()
            self.send(progress=[activity, done, total])

    def send(self, **message: object) -> None:
        with self._sending:
            print(json.dumps(message), file=self._channel, flush=True)

    def exit(self, code: int) -> NoReturn:
        """Flushes telemetry briefly and ends the process, whatever its other threads are doing."""
        self._exiting.acquire()  # a second caller blocks here, so that it cannot cut the flush short
        processes.kill_children()
        flush = threading.Thread(target=self.telemetry.shutdown, daemon=True)
        flush.start()
        flush.join(FLUSH_SECONDS)
        os._exit(code)


def run(service: str, work: Callable[[Child], None]) -> NoReturn:
    """The `main` of a worker: runs `work`, sends any error to the parent, and exits when the parent does."""
    gc.set_threshold(50_000)  # imports make many objects and little garbage
    child = Child(service)

    # On Windows, a library that touches standard input while it loads would wait behind this read.
    parent_pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def exit_with_parent() -> None:
        os.read(parent_pipe, 1)
        child.exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    try:
        work(child)
    except Exception as cause:
        if not isinstance(cause, GreenroomError):
            logging.getLogger(__name__).exception("the %s worker failed", service)
        child.send(**error_message(as_greenroom_error(cause)))
        child.exit(1)
    child.exit(0)
