"""Limits how many jobs a developer may have queued or running."""

import contextlib
from collections.abc import AsyncIterator

from greenroom.core.errors import Exhausted
from greenroom.gateway.auth.identity import CALLER, caller_quota
from greenroom.rpc.server import Host
from greenroom.v1.job_pb2 import GetQueueRequest


class JobQuota:
    def __init__(self, host: Host) -> None:
        self._host, self._locks = host, host.locks("quotas")

    @contextlib.asynccontextmanager
    async def reserve(self, jobs: int = 1) -> AsyncIterator[None]:
        """Wraps a call that queues `jobs`. A lock keeps two calls from both taking a developer's last place."""
        if (quota := caller_quota(self._host.settings.quota_jobs)) is None or not jobs:
            yield
            return
        async with self._locks[user := CALLER.get().user]:
            queue = await self._host.peers.trainer.GetQueue(GetQueueRequest())
            if (active := sum(job.developer_uid == user for job in queue.jobs)) + jobs > quota:
                raise Exhausted(f"{user} may have {quota} jobs or chains queued or running, and has {active}")
            yield
