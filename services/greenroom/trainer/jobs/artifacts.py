"""The artifacts that a job holds, under one holder for each lifetime."""

from greenroom.rpc.peers import Peers
from greenroom.rpc.status import translated
from greenroom.v1.job_pb2 import Job
from greenroom.v1.resources_pb2 import Artifact, Draft
from greenroom.v1.storage_pb2 import CreateArtifactRequest, HoldArtifactRequest, ReleaseArtifactsRequest

LASTING, WORKING = "lasting", "working"  # its inputs, phases and result; its examples and their reference values
KEPT_CHECKPOINTS = 2  # the older is for when the newer is damaged
SLOTS = KEPT_CHECKPOINTS + 1


class JobArtifacts:
    def __init__(self, peers: Peers, job_id: str) -> None:
        self._peers, self._job_id = peers, job_id

    async def hold(self, digest: str) -> None:
        with translated():
            await self._peers.storage.HoldArtifact(HoldArtifactRequest(digest=digest, holder=self._holder(LASTING)))

    async def commit(self, draft: Draft, lifetime: str) -> Artifact:
        with translated():
            request = CreateArtifactRequest(draft=draft, holder=self._holder(lifetime))
            return (await self._peers.storage.CreateArtifact(request)).artifact

    async def commit_checkpoint(self, draft: Draft, number: int) -> Artifact:
        """Checkpoints take turns at a few holders, so that one whose record a crash has lost goes with the next."""
        return await self.commit(draft, _slot(number))

    async def release_checkpoint_before(self, number: int) -> None:
        """The one that checkpoint `number` has made unnecessary."""
        await self._release(_slot(number + 1))

    async def release_unneeded(self, status: Job.Status.ValueType) -> None:
        await self._release(WORKING, *map(_slot, range(SLOTS)), *([LASTING] if status == Job.STATUS_TORNDOWN else []))

    async def _release(self, *lifetimes: str) -> None:
        with translated():
            for lifetime in lifetimes:
                await self._peers.storage.ReleaseArtifacts(ReleaseArtifactsRequest(holder=self._holder(lifetime)))

    def _holder(self, lifetime: str) -> str:
        return f"jobs/{self._job_id}/{lifetime}"


def _slot(number: int) -> str:
    return f"checkpoint-{number % SLOTS}"
