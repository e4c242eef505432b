"""What a job's process is given: its job, its files, a way to report, and access to its device."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from google.protobuf import json_format

from greenroom.core.io import disk
from greenroom.stores.artifacts import draft_of, local_copy
from greenroom.stores.open_source import open_source
from greenroom.stores.source import Source
from greenroom.v1.resources_pb2 import Draft
from greenroom.v1.trainer_pb2 import Claim, News, Order
from greenroom.workers.child import Child
from greenroom.workers.device_sharing import DeviceLock, YieldSignal

POLL_SECONDS = 0.05
MAX_CHAT_WAIT_SECONDS = 60  # constant chat may slow a job down, but must not stop it


class JobContext:
    """When a job runs in several processes, only rank 0 reports progress, updates and spans."""

    def __init__(self, process: Child) -> None:
        claim, home = json_format.ParseDict(process.payload["claim"], Claim()), process.settings.home
        self.process, self.order, self.scratch, self._hub_token = process, claim.order, process.scratch, claim.hub_token
        self.panel = claim.panel  # for a panel's job, the panel's base job
        self._paused, self._chat = YieldSignal(Path(process.payload["paused"])), YieldSignal.for_chat(home)
        self._lock = DeviceLock(home)

    def open(self, model: Order.Input) -> Source:
        return open_source(model.source, model.revision, self.process.settings, self._hub_token)

    def fetch(self, digest: str) -> Path:
        """Fetches an artifact that holds users' text. Any copy is deleted with this process, and never cached."""
        return local_copy(digest, self.process.settings, self.scratch)

    def report(self, activity: str, done: int, total: int) -> None:
        if not self.process.rank:
            self.process.report(activity, done, total)

    def send(self, update: News) -> None:
        if not self.process.rank:
            self.process.send(result=json_format.MessageToDict(update))

    def span(self, name: str) -> contextlib.AbstractContextManager[object]:
        tracer = self.process.telemetry.tracer
        return contextlib.nullcontext() if self.process.rank else tracer.start_as_current_span(name)

    def draft(self, folder: Path) -> Draft:
        """Moves a folder's files into the store."""
        draft = draft_of(folder, self.process.settings)
        disk.remove(folder)
        return draft

    def wait_for_device(self) -> None:
        """Waits while the job is paused for other work, or while the device serves chat."""
        deadline = time.monotonic() + MAX_CHAT_WAIT_SECONDS
        while self._paused.is_set() or (self._chat.is_set() and time.monotonic() < deadline):
            time.sleep(POLL_SECONDS)

    @contextlib.contextmanager
    def lock_device(self) -> Iterator[None]:
        self.wait_for_device()
        # With several ranks, one could hold the lock while it waits for the others, and so block chat.
        with self._lock.held() if self.process.ranks == 1 else contextlib.nullcontext():
            yield
