"""Deactivates the submissions that the votes show to be worse, and tears them down after a grace period."""

import contextlib
from collections.abc import Callable

from google.protobuf.timestamp_pb2 import Timestamp

from greenroom.core.aio.loops import for_each
from greenroom.core.errors import WrongState
from greenroom.core.formatting import describe_comparison
from greenroom.gateway.lifecycle import Lifecycle
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.rpc.server import Host
from greenroom.v1.arena_pb2 import RetirementPolicy
from greenroom.v1.gateway_pb2 import RetireResponse
from greenroom.v1.scorer_pb2 import FindUnderperformersRequest


class Retirement:
    def __init__(
        self, host: Host, submissions: SubmissionRepository, lifecycle: Lifecycle, clock: Callable[[], float]
    ) -> None:
        self._settings, self._peers, self._clock = host.settings, host.peers, clock
        self._submissions, self._lifecycle = submissions, lifecycle
        self._pinned = host.settings.retire_pinned.replace(",", " ").split()

    async def apply(self, overrides: RetirementPolicy, dry_run: bool) -> RetireResponse:
        """Applies the operator's policy with `overrides`. The operator's pins and aliases' targets are always kept."""
        settings, index = self._settings, await self._submissions.index()
        for name in overrides.pinned:
            index.contender(name)  # raises on a typo, which would otherwise retire what it was meant to keep
            if index.submissions[index.id_of(name)].HasField("teardown_time"):
                raise WrongState(f"{name} is already retired; `greenroom redeploy {index.id_of(name)}` saves it")
        policy = RetirementPolicy(keep=settings.retire_keep or 1, min_battles=settings.retire_min_battles)
        policy.pinned.extend(self._pinned)
        policy.MergeFrom(overrides)
        policy.pinned[:] = dict.fromkeys(map(index.id_of, [*policy.pinned, *index.aliases]))
        # Losing to a model that is below the safety floor is no reason to retire.
        eligible = index.eligible(settings.family_friendly_floor)
        request = FindUnderperformersRequest(policy=policy, deployed=eligible, twins=index.twins)
        found = await self._peers.scorer.FindUnderperformers(request)
        policy.judge = found.judge
        response = RetireResponse(policy=policy, dry_run=dry_run)
        teardown_time = Timestamp(seconds=int(self._clock() + settings.retire_grace_seconds))
        for evidence in found.evidence:
            for loser in (entry.submission_id for entry in index.deployed.get(evidence.first, [])):
                if loser not in policy.pinned:
                    response.retired.add(submission_id=loser, evidence=evidence, teardown_time=teardown_time)
                else:
                    alias = next((name for name in index.aliases if index.id_of(name) == loser), "")
                    reason = f"the alias {alias} points to it" if alias else "it is pinned"
                    response.spared.add(submission_id=loser, evidence=evidence, reason=reason)
        response.spared.extend(found.spared)
        if not dry_run:
            await for_each(response.retired, self._retire, lambda retired: retired.submission_id)
        return response

    async def enforce(self) -> None:
        """Applies the operator's policy, if there is one."""
        if self._settings.retire_keep:
            await self.apply(RetirementPolicy(judge=self._settings.retire_judge), dry_run=False)

    async def tear_down_overdue(self, dry_run: bool = False) -> list[str]:
        """Keeps what is pinned or that an alias could roll back to, and keeps all while nothing is deployed."""
        index, now = await self._submissions.index(), self._clock()
        kept = {*self._pinned}.union(*([alias.submission_id, *alias.previous] for alias in index.aliases.values()))
        retired = [entry for entry in index.submissions.values() if entry.HasField("teardown_time")]
        expired = [entry.submission_id for entry in retired if entry.teardown_time.seconds <= now]
        overdue = [submission_id for submission_id in expired if index.deployed and submission_id not in kept]
        if not dry_run:
            await for_each(overdue, self._tear_down)
        return overdue

    async def _retire(self, retired: RetireResponse.Retired) -> None:
        if retired.evidence.second in (await self._submissions.index()).deployed:  # the winner may just have left
            reason = f"retired: {describe_comparison(retired.evidence)}"
            await self._lifecycle.retire(retired.submission_id, reason, retired.teardown_time)

    async def _tear_down(self, submission_id: str) -> None:
        with contextlib.suppress(WrongState):  # it has just been redeployed
            await self._lifecycle.teardown_retired(submission_id)
