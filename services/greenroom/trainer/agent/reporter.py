"""Sends a running job's updates from the worker agent to the trainer."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple, NoReturn

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import Aborted, Unavailable
from greenroom.core.names import SHORT_ID
from greenroom.rpc.status import to_error
from greenroom.v1.resources_pb2 import Progress
from greenroom.v1.trainer_pb2 import Claim, ClaimJobRequest, News, ReportJobRequest

log = logging.getLogger(__name__)
BATCH_SECONDS = 0.2  # the shortest time between two reports
MAX_UPDATES = 2000  # in one report
RESEND = RetryPolicy(first_delay=1, max_delay=1)


class TrainerClient(NamedTuple):
    """TrainerService's two methods for workers, called over gRPC or in the same process."""

    claim: Callable[[ClaimJobRequest], Awaitable[Claim]]
    report: Callable[[ReportJobRequest], Awaitable[object]]


class Reporter:
    """Buffers one attempt's updates and sends them in order. Each report also renews the job's lease."""

    def __init__(self, claim: Claim, client: TrainerClient) -> None:
        self._order, self._client, self._heartbeat_seconds = claim.order, client, min(1, claim.lease_seconds / 4)
        self._unsent: list[News] = []
        self._sent, self._progress, self._has_updates = 0, Progress(), asyncio.Event()

    def add(self, update: News) -> None:
        self._unsent.append(update)
        self._has_updates.set()

    def progress(self, activity: str, done: int, total: int) -> None:
        if (progress := Progress(activity=activity, done=done, total=total)) != self._progress:
            self._progress = progress
            self.add(News(progress=progress))

    async def keep_sending(self) -> NoReturn:
        """Raises Aborted once the lease is lost."""
        while True:
            await RESEND.call_async(self._send)
            await asyncio.sleep(BATCH_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._heartbeat_seconds - BATCH_SECONDS):
                    await self._has_updates.wait()

    async def flush(self, timeout: float | None) -> None:
        with contextlib.suppress(Aborted, TimeoutError):
            async with asyncio.timeout(timeout):
                while self._unsent:
                    await RESEND.call_async(self._send)

    async def _send(self) -> None:
        job_id, updates = self._order.job.job_id, self._unsent[:MAX_UPDATES]
        request = ReportJobRequest(job_id=job_id, token=self._order.token, sent_before=self._sent, news=updates)
        try:
            await self._client.report(request)
        except Exception as cause:
            if isinstance(error := to_error(cause), Aborted):
                raise error from None
            # The job keeps running. Once a report gets through, the trainer says whether the lease still holds.
            log.warning("cannot report on job %s: %s", job_id[:SHORT_ID], error)
            raise Unavailable(str(error)) from None
        del self._unsent[: len(updates)]
        self._sent += len(updates)
        if not self._unsent:
            self._has_updates.clear()
