"""How many jobs a developer may have queued or running."""

import contextlib
from collections.abc import AsyncIterator

from greenroom.core.errors import Exhausted
from greenroom.gateway.auth.identity import CALLER, limited_to
from greenroom.rpc.server import Host
from greenroom.v1.job_pb2 import GetQueueRequest


class JobQuota:
    def __init__(self, host: Host) -> None:
        self._host, self._locks = host, host.locks("quotas")

    @contextlib.asynccontextmanager
    async def room(self, jobs: int = 1) -> AsyncIterator[None]:
        """Around a call that queues so many. A developer's take turns, or two could both find the last place."""
        if (quota := limited_to(self._host.settings.quota_jobs)) is None or not jobs:
            yield
            return
        async with self._locks[user := CALLER.get().user]:
            queue = await self._host.peers.trainer.GetQueue(GetQueueRequest())
            if (active := sum(job.developer_uid == user for job in queue.jobs)) + jobs > quota:
                raise Exhausted(f"{user} may have {quota} jobs or chains queued or running, and has {active}")
            yield
