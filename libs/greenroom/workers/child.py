"""The inside of a worker process. `launcher` describes the protocol."""

import gc
import json
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from opentelemetry import context, propagate

from greenroom.core.errors import GreenroomError, explain
from greenroom.core.settings import Settings
from greenroom.core.telemetry.setup import Telemetry, log_to
from greenroom.workers import processes
from greenroom.workers.launcher import LAUNCH_VARIABLE, error_message

FLUSH_SECONDS = 2
REPORT_SECONDS = 0.1


class Child:
    def __init__(self, service: str) -> None:
        self._channel = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # whatever a library prints goes to the log
        log_to(logging.StreamHandler())
        line = os.environ.pop(LAUNCH_VARIABLE, "") or sys.stdin.buffer.readline()
        if not line:  # its parent has died already
            os._exit(1)
        order = json.loads(line)
        self.rank, self.ranks = 0, len(order.get("environments", [None]))
        if self.ranks > 1:
            self.rank = int(os.environ["LOCAL_RANK"])
            os.environ.update(order["environments"][self.rank])
        self.rendezvous: str = order.get("rendezvous", "")  # the file in which several ranks find one another
        self.job: dict[str, Any] = order["job"]
        self.device: str = order["device"]
        self.device_bytes: int = order["device_bytes"]
        self.settings = Settings(**order["settings"] | {"metrics_port": 0})
        self.scratch = processes.scratch_folder(self.settings.home, os.getppid() if self.ranks > 1 else os.getpid())
        self.telemetry = Telemetry(service, self.settings)
        context.attach(propagate.extract(order["trace"]))
        self._lock, self._exiting, self._reported = threading.Lock(), threading.Lock(), ("", 0.0)

    def report(self, activity: str, done: int = 0, total: int = 0) -> None:
        if activity != self._reported[0] or done == total or time.monotonic() > self._reported[1] + REPORT_SECONDS:
            self._reported = activity, time.monotonic()
            self.send(progress=[activity, done, total])

    def send(self, **message: object) -> None:
        with self._lock:
            print(json.dumps(message), file=self._channel, flush=True)

    def exit(self, code: int) -> NoReturn:
        """Ends the process, whatever its threads are doing, once telemetry has had a moment to leave."""
        self._exiting.acquire()  # the second caller waits here, so it cannot cut the first one short
        processes.kill_children()
        flush = threading.Thread(target=self.telemetry.shutdown, daemon=True)
        flush.start()
        flush.join(FLUSH_SECONDS)
        os._exit(code)


def run(service: str, work: Callable[[Child], None]) -> NoReturn:
    gc.set_threshold(50_000)  # imports make many objects and little garbage
    child = Child(service)

    # On Windows, a library that touches standard input while it loads would wait behind this read.
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def exit_with_parent() -> None:
        os.read(lifeline, 1)
        child.exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    try:
        work(child)
    except Exception as cause:
        if not isinstance(cause, GreenroomError):
            logging.getLogger(__name__).exception("the %s worker failed", service)
        child.send(**error_message(explain(cause)))
        child.exit(1)
    child.exit(0)
