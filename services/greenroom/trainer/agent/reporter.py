"""The way from a worker to the trainer."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple, NoReturn

from greenroom.core.errors import Aborted
from greenroom.core.names import SHORT_ID
from greenroom.rpc.status import translated
from greenroom.v1.resources_pb2 import Progress
from greenroom.v1.trainer_pb2 import Claim, ClaimJobRequest, News, ReportJobRequest

log = logging.getLogger(__name__)
SEND_SECONDS = 0.2
MAX_NEWS = 2000  # in one report


class TrainerClient(NamedTuple):
    """TrainerService's two methods for workers."""

    claim: Callable[[ClaimJobRequest], Awaitable[Claim]]
    report: Callable[[ReportJobRequest], Awaitable[object]]


class Reporter:
    """A claim's news, sent in order. Sending also renews the claim."""

    def __init__(self, claim: Claim, client: TrainerClient) -> None:
        self._claim, self._client = claim, client
        self._unsent: list[News] = []
        self._sent, self._progress = 0, Progress()

    def add(self, news: News) -> None:
        self._unsent.append(news)

    def report(self, activity: str, done: int, total: int) -> None:
        if (progress := Progress(activity=activity, done=done, total=total)) != self._progress:
            self._progress = progress
            self.add(News(progress=progress))

    async def keep_sending(self) -> NoReturn:
        """Raises Aborted once the claim is lost."""
        while True:
            await self._send()
            for _ in range(max(1, int(min(1, self._claim.lease_seconds / 4) / SEND_SECONDS))):
                await asyncio.sleep(SEND_SECONDS)
                if self._unsent:
                    break

    async def close(self, seconds: float | None) -> None:
        with contextlib.suppress(Aborted, TimeoutError):
            async with asyncio.timeout(seconds):
                while self._unsent:
                    await self._send()

    async def _send(self) -> None:
        order, news = self._claim.order, self._unsent[:MAX_NEWS]
        try:
            with translated():
                await self._client.report(
                    ReportJobRequest(job_id=order.job.job_id, token=order.token, sent_before=self._sent, news=news)
                )
        except Aborted:
            raise
        except Exception as error:  # the work goes on meanwhile, and the trainer says later whether it still counts
            log.warning("cannot report on job %s: %s", order.job.job_id[:SHORT_ID], error)
            await asyncio.sleep(1)
        else:
            del self._unsent[: len(news)]
            self._sent += len(news)
