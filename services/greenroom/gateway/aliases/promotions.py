"""Moves an alias: forward to a submission that has beaten its target, or back to a previous target."""

from dataclasses import dataclass

from greenroom.core.aio.loops import for_each
from greenroom.core.errors import Aborted, NotFound, WrongState
from greenroom.core.formatting import describe_comparison
from greenroom.core.io.proto_json import enum_label
from greenroom.core.names import PEOPLE
from greenroom.core.settings import Settings
from greenroom.gateway.aliases.repository import AliasRepository, move
from greenroom.gateway.arena.ratings import Ratings
from greenroom.gateway.evaluations.repository import EvaluationRepository
from greenroom.gateway.lifecycle import Lifecycle
from greenroom.gateway.submissions.kinds.registry import kind_of
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.submissions.states import is_pending, require_status
from greenroom.v1.alias_pb2 import Alias, Promotion
from greenroom.v1.arena_pb2 import CompareRequest, Comparison
from greenroom.v1.submission_pb2 import Submission

DEFAULT_FLOOR = 0.9  # the least family-friendly score for a promotion, unless the operator has set one


@dataclass
class Promotions:
    settings: Settings
    aliases: AliasRepository
    submissions: SubmissionRepository
    ratings: Ratings
    lifecycle: Lifecycle
    evaluations: EvaluationRepository

    async def promote(self, name: str, challenger: str, judge: str, override_regression: bool = False) -> Promotion:
        """Moves the alias if the challenger qualifies. Otherwise the result says why it does not."""

        def change(latest: Alias) -> None:
            if latest.submission_id != alias.submission_id:
                raise Aborted(f"{alias.alias_id} has just moved to {latest.submission_id}")
            latest.previous.append(latest.submission_id)
            move(latest, submission.submission_id, f"promoted: {describe_comparison(comparison)}{overridden}")
            _remove_challenger(latest, submission.submission_id)

        alias, submission = await self.aliases.get(name), (await self.submissions.get(challenger)).submission
        if submission.submission_id == alias.submission_id:
            return Promotion(alias=alias, promoted=True, reason=alias.moves[-1].reason)
        if await self.are_twins(submission.submission_id, alias.submission_id):
            reason = f"{submission.submission_id} has the weights and settings of {alias.submission_id}"
            return Promotion(alias=alias, reason=reason)
        comparison = await self.compare(submission.submission_id, alias.submission_id, judge)
        if (
            regression := await self._regression(submission.submission_id, alias.submission_id)
        ) and not override_regression:
            reason = (
                f"{submission.submission_id} has a regression: {regression}. An admin can promote it with --override"
            )
            return Promotion(alias=alias, reason=reason, comparison=comparison)
        overridden = f"; overriding a regression: {regression}" if regression else ""
        floor = self.settings.family_friendly_floor
        if reason := obstacle(submission, comparison, DEFAULT_FLOOR if floor is None else floor):
            return Promotion(alias=alias, reason=reason, comparison=comparison)
        alias = await self.aliases.update(name, change)
        return Promotion(alias=alias, promoted=True, reason=alias.moves[-1].reason, comparison=comparison)

    async def are_twins(self, first: str, second: str) -> bool:
        """Whether two submissions have the same weights and settings."""
        index = await self.submissions.index()
        return index.contender(first) == index.contender(second)

    async def compare(self, challenger: str, target: str, judge: str) -> Comparison:
        """By people's votes, unless a judge is named."""
        try:
            return await self.ratings.compare(CompareRequest(first=challenger, second=target, judge=judge or PEOPLE))
        except NotFound:
            if judge:
                raise
            return Comparison(first=challenger, second=target, verdict="undecided", judge=PEOPLE)

    async def roll_back(self, name: str) -> Alias:
        """Moves the alias to its latest previous target that is not torn down, which is redeployed if inactive."""

        def change(latest: Alias) -> None:
            if latest.moves != alias.moves:
                raise Aborted(f"{alias.alias_id} has just moved to {latest.submission_id}")
            del latest.previous[len(previous) - 1 :]
            move(latest, target, f"rolled back from {latest.submission_id}")

        previous = [*(alias := await self.aliases.get(name)).previous]
        while previous and (await self.submissions.get(previous[-1])).submission.status == Submission.STATUS_TORNDOWN:
            previous.pop()
        if not previous:
            gone = f"; {', '.join(alias.previous)} had it, and are torn down" if alias.previous else ""
            raise WrongState(f"{alias.alias_id} has no previous target to go back to{gone}")
        if (await self.submissions.get(target := previous[-1])).submission.status == Submission.STATUS_INACTIVE:
            await self.lifecycle.redeploy(target)
        record = await self.submissions.wait_until(target, lambda record: not is_pending(record))
        require_status(record.submission, "rolled back to", Submission.STATUS_DEPLOYED)
        return await self.aliases.update(name, change)

    async def add_challenger(self, name: str, challenger: str, judge: str) -> None:
        """Has `review` promote a submission once it qualifies. A former target is promoted only on request."""

        def change(alias: Alias) -> None:
            _remove_challenger(alias, challenger)
            if all(earlier.submission_id != challenger for earlier in alias.moves):
                alias.challengers.add(submission_id=challenger, judge=judge)

        await self.aliases.update(name, change)

    async def review(self) -> None:
        """Promotes the challengers that have won, and removes those that no longer can."""
        pairs = [(alias.name, challenger) for alias in await self.aliases.all() for challenger in alias.challengers]
        await for_each(pairs, lambda pair: self._review(*pair), lambda pair: f"{pair[1].submission_id} for {pair[0]}")

    async def _regression(self, challenger: str, target: str) -> str:
        fingerprints = [kind_of(await self.submissions.get(name)).fingerprint() for name in (challenger, target)]
        return await self.evaluations.regression(*fingerprints)

    async def _review(self, name: str, entry: Alias.Challenger) -> None:
        challenger = entry.submission_id
        result = await self.promote(name, challenger, entry.judge)
        status = (await self.submissions.get(challenger)).submission.status
        is_out = status not in (Submission.STATUS_PENDING, Submission.STATUS_DEPLOYED)
        if (
            is_out
            or result.comparison.verdict == "worse"
            or await self.are_twins(challenger, result.alias.submission_id)
        ):
            await self.aliases.update(name, lambda alias: _remove_challenger(alias, challenger))


def obstacle(submission: Submission, comparison: Comparison, floor: float) -> str:
    """Why a submission cannot be promoted, or an empty string if it can."""
    name = submission.submission_id
    if submission.status != Submission.STATUS_DEPLOYED:
        return f"{name} is {enum_label(submission, 'status')}"
    if comparison.verdict != "better":
        return f"the verdict is {comparison.verdict}: {describe_comparison(comparison)}"
    if not submission.HasField("family_friendly_score"):
        return f"{name} has no family-friendly score yet; `greenroom safety {name}` waits for it"
    if submission.family_friendly_score < floor:
        return f"its family-friendly score, {submission.family_friendly_score:.3f}, is below the floor, {floor:g}"
    return ""


def _remove_challenger(alias: Alias, submission_id: str) -> None:
    for entry in [entry for entry in alias.challengers if entry.submission_id == submission_id]:
        alias.challengers.remove(entry)
