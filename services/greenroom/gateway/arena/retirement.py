"""Taking models that have been shown to underperform out of service, and later off the disk."""

import contextlib
import time

from google.protobuf.timestamp_pb2 import Timestamp

from greenroom.core.aio.loops import for_each
from greenroom.core.errors import WrongState
from greenroom.core.formatting import evidence_of
from greenroom.gateway.arena.ratings import Ratings
from greenroom.gateway.lifecycle import Lifecycle
from greenroom.rpc.server import Host
from greenroom.v1.arena_pb2 import RetirementPolicy
from greenroom.v1.gateway_pb2 import RetireResponse
from greenroom.v1.scorer_pb2 import FindUnderperformersRequest
from greenroom.v1.submission_pb2 import Submission


class Retirement:
    def __init__(self, host: Host, ratings: Ratings, lifecycle: Lifecycle) -> None:
        self._settings, self._peers, self._ratings, self._lifecycle = host.settings, host.peers, ratings, lifecycle
        self._pinned = host.settings.retire_pinned.replace(",", " ").split()

    async def apply(self, changes: RetirementPolicy, dry_run: bool) -> RetireResponse:
        """What `changes` leaves out is the operator's, whose pinned models stay pinned, as aliases' holders do."""
        settings, roster = self._settings, await self._ratings.roster()
        for name in changes.pinned:
            roster.contender(name)  # a typo would retire what it meant to keep
            if (record := roster.cases[roster.id_of(name)].submission).HasField("teardown_time"):
                raise WrongState(f"{name} is already retired; `greenroom redeploy {record.submission_id}` saves it")
        policy = RetirementPolicy(keep=settings.retire_keep or 1, min_battles=settings.retire_min_battles)
        policy.pinned.extend(self._pinned)
        policy.MergeFrom(changes)
        policy.pinned[:] = dict.fromkeys(map(roster.id_of, [*policy.pinned, *roster.aliases]))
        # A model that may not enter the arena is no reason to retire one that may.
        deployed = roster.fighters(settings.family_friendly_floor)
        request = FindUnderperformersRequest(policy=policy, deployed=deployed, twins=roster.twins)
        found = await self._peers.scorer.FindUnderperformers(request)
        policy.judge = found.judge
        response = RetireResponse(policy=policy, dry_run=dry_run)
        due = Timestamp(seconds=int(time.time() + settings.retire_grace_seconds))
        for evidence in found.evidence:
            for own in (record.submission_id for record in roster.deployed(evidence.first)):
                if own not in policy.pinned:
                    response.retired.add(submission_id=own, evidence=evidence, teardown_time=due)
                else:
                    alias = next((name for name in roster.aliases if roster.id_of(name) == own), "")
                    reason = f"the alias {alias} points to it" if alias else "it is pinned"
                    response.spared.add(submission_id=own, evidence=evidence, reason=reason)
        response.spared.extend(found.spared)
        if not dry_run:
            await for_each(response.retired, self._retire, lambda retired: retired.submission_id)
        return response

    async def enforce(self) -> None:
        if self._settings.retire_keep:
            await self.apply(RetirementPolicy(judge=self._settings.retire_judge), dry_run=False)

    async def _retire(self, retired: RetireResponse.Retired) -> None:
        if (await self._ratings.roster()).deployed(retired.evidence.second):  # it may just have been deactivated
            reason = f"retired: {evidence_of(retired.evidence)}"
            await self._lifecycle.retire(retired.submission_id, reason, retired.teardown_time)

    async def tear_down_overdue(self, dry_run: bool = False) -> list[Submission]:
        """None goes while nothing is deployed: it may be the last model there is. Nor does one that an alias names."""
        roster = await self._ratings.roster()
        records = [case.submission for case in roster.cases.values()]
        named = [own for alias in roster.aliases.values() for own in (alias.submission_id, *alias.previous)]
        if all(record.status != Submission.STATUS_DEPLOYED for record in records):
            return []
        overdue = [r for r in records if r.HasField("teardown_time") and r.teardown_time.seconds <= time.time()]
        overdue = [record for record in overdue if record.submission_id not in (*self._pinned, *named)]
        if not dry_run:
            await for_each([record.submission_id for record in overdue], self._end_grace)
        return overdue

    async def _end_grace(self, submission_id: str) -> None:
        with contextlib.suppress(WrongState):  # it has just been redeployed
            await self._lifecycle.end_grace(submission_id)
