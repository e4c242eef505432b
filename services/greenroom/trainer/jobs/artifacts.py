"""Keeps a job's artifacts from garbage collection. Each lifetime has a holder in storage, released as a whole."""

from greenroom.core.names import JobName
from greenroom.rpc.peers import Peers
from greenroom.rpc.status import translating_rpc_errors
from greenroom.v1.job_pb2 import Job
from greenroom.v1.resources_pb2 import Artifact, Draft
from greenroom.v1.storage_pb2 import CreateArtifactRequest, HoldArtifactRequest, ReleaseArtifactsRequest

UNTIL_TEARDOWN = "lasting"  # inputs, a chain's phases, and the result
UNTIL_DONE = "working"  # examples, and their reference log-probabilities
KEPT_CHECKPOINTS = 2  # the older one is used if the newer is damaged
SLOTS = KEPT_CHECKPOINTS + 1


def checkpoint_slot(number: int) -> str:
    """A checkpoint's lifetime. Slots rotate, so a checkpoint that a crash left unrecorded is released all the same."""
    return f"checkpoint-{number % SLOTS}"


class JobArtifacts:
    def __init__(self, peers: Peers, job_id: str) -> None:
        self._peers, self._name = peers, JobName(job_id)

    async def hold(self, digest: str) -> None:
        request = HoldArtifactRequest(digest=digest, holder=f"{self._name}/{UNTIL_TEARDOWN}")
        with translating_rpc_errors():
            await self._peers.storage.HoldArtifact(request)

    async def commit(self, draft: Draft, lifetime: str) -> Artifact:
        request = CreateArtifactRequest(draft=draft, holder=f"{self._name}/{lifetime}")
        with translating_rpc_errors():
            return (await self._peers.storage.CreateArtifact(request)).artifact

    async def release_unneeded(self, status: Job.Status.ValueType) -> None:
        lasting = [UNTIL_TEARDOWN] if status == Job.STATUS_TORNDOWN else []
        await self.release(UNTIL_DONE, *map(checkpoint_slot, range(SLOTS)), *lasting)

    async def release(self, *lifetimes: str) -> None:
        with translating_rpc_errors():
            for lifetime in lifetimes:
                await self._peers.storage.ReleaseArtifacts(ReleaseArtifactsRequest(holder=f"{self._name}/{lifetime}"))
