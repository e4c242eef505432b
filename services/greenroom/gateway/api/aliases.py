"""GatewayService's methods for aliases and their challengers."""

from collections.abc import AsyncIterator
from typing import Any

from google.protobuf.empty_pb2 import Empty

from greenroom.core.progress import Report
from greenroom.gateway.aliases.challengers import Challengers
from greenroom.gateway.aliases.promotions import Promotions
from greenroom.gateway.api.arena import ArenaMethods
from greenroom.gateway.api.jobs import JobMethods
from greenroom.gateway.auth.job_quota import JobQuota
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.rpc.policy import hub_token
from greenroom.rpc.progress import streamed
from greenroom.rpc.server import Host
from greenroom.v1 import alias_pb2 as pb
from greenroom.workers.devices import Hardware


class AliasMethods(ArenaMethods, JobMethods):
    def __init__(self, host: Host, cases: SubmissionRepository, hardware: Hardware) -> None:
        super().__init__(host, cases, hardware)
        self.promotions = Promotions(host.settings, cases, self._ratings, self.lifecycle)
        self._quota = JobQuota(host)
        self._challengers = Challengers(host, cases, self.lifecycle, self._arena, self.promotions, self._quota)

    async def CreateAlias(self, request: pb.CreateAliasRequest, context: Any) -> pb.Alias:
        case = await self._cases.get(request.submission)
        return await self._cases.aliases.create(request.alias_id, case.submission.submission_id)

    async def ListAliases(self, request: pb.ListAliasesRequest, context: Any) -> pb.ListAliasesResponse:
        return pb.ListAliasesResponse(aliases=await self._cases.aliases.all())

    async def PromoteAlias(self, request: pb.PromoteAliasRequest, context: Any) -> pb.Promotion:
        return await self.promotions.promote(request.name, request.submission, request.judge)

    async def RollbackAlias(self, request: pb.RollbackAliasRequest, context: Any) -> pb.Alias:
        return await self.promotions.roll_back(request.name)

    async def DeleteAlias(self, request: pb.DeleteAliasRequest, context: Any) -> Empty:
        await self._cases.aliases.delete(request.name)
        return Empty()

    def CreateChallenger(
        self, request: pb.CreateChallengerRequest, context: Any
    ) -> AsyncIterator[pb.CreateChallengerResponse]:
        async def create(report: Report) -> pb.Challenge:
            await self._take_formatter(request.spec)
            result = await self._challengers.create(request, hub_token(context), report)
            result.submission.CopyFrom((await self._ratings.rated(result.submission))[0])
            return result

        return streamed(create, pb.CreateChallengerResponse)
