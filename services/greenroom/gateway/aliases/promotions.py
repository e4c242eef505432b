"""When an alias moves."""

from greenroom.core.aio.loops import for_each
from greenroom.core.errors import Aborted, NotFound, WrongState
from greenroom.core.formatting import evidence_of
from greenroom.core.io.proto_json import word
from greenroom.core.names import PEOPLE
from greenroom.core.settings import Settings
from greenroom.gateway.aliases.repository import move
from greenroom.gateway.arena.ratings import Ratings
from greenroom.gateway.lifecycle import Lifecycle
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.submissions.states import require
from greenroom.v1.alias_pb2 import Alias, Promotion
from greenroom.v1.arena_pb2 import CompareRequest, Comparison
from greenroom.v1.submission_pb2 import Submission

USUAL_FLOOR = 0.9  # where the operator has set none


class Promotions:
    def __init__(self, settings: Settings, cases: SubmissionRepository, ratings: Ratings, lifecycle: Lifecycle) -> None:
        self._cases, self._aliases, self._ratings, self._lifecycle = cases, cases.aliases, ratings, lifecycle
        self._floor = USUAL_FLOOR if settings.family_friendly_floor is None else settings.family_friendly_floor

    async def promote(self, name: str, challenger: str, judge: str) -> Promotion:
        def change(stored: Alias) -> None:
            if stored.submission_id != alias.submission_id:
                raise Aborted(f"{alias.alias_id} has just moved to {stored.submission_id}")
            stored.previous.append(stored.submission_id)
            move(stored, record.submission_id, f"promoted: {evidence_of(comparison)}")
            _dismiss(stored, record.submission_id)

        alias, record = await self._aliases.get(name), (await self._cases.get(challenger)).submission
        if record.submission_id == alias.submission_id:
            return Promotion(alias=alias, promoted=True, reason=alias.moves[-1].reason)
        if await self.are_twins(record.submission_id, alias.submission_id):
            reason = f"{record.submission_id} has the weights and settings of {alias.submission_id}"
            return Promotion(alias=alias, reason=reason)
        comparison = await self.compare(record.submission_id, alias.submission_id, judge)
        if reason := obstacle(record, comparison, self._floor):
            return Promotion(alias=alias, reason=reason, comparison=comparison)
        alias = await self._aliases.update(name, change)
        return Promotion(alias=alias, promoted=True, reason=alias.moves[-1].reason, comparison=comparison)

    async def are_twins(self, first: str, second: str) -> bool:
        roster = await self._ratings.roster()
        return roster.contender(first) == roster.contender(second)

    async def compare(self, challenger: str, holder: str, judge: str) -> Comparison:
        """A model's votes count only if it is named."""
        try:
            return await self._ratings.compare(CompareRequest(first=challenger, second=holder, judge=judge or PEOPLE))
        except NotFound:
            if judge:
                raise
            return Comparison(first=challenger, second=holder, verdict="undecided", judge=PEOPLE)

    async def roll_back(self, name: str) -> Alias:
        def change(stored: Alias) -> None:
            if stored.moves != alias.moves:
                raise Aborted(f"{alias.alias_id} has just moved to {stored.submission_id}")
            del stored.previous[len(kept) - 1 :]
            move(stored, earlier, f"rolled back from {stored.submission_id}")

        kept = [*(alias := await self._aliases.get(name)).previous]
        while kept and (await self._cases.get(kept[-1])).submission.status == Submission.STATUS_TORNDOWN:
            kept.pop()
        if not kept:
            gone = f"; {', '.join(alias.previous)} had it, and are torn down" if alias.previous else ""
            raise WrongState(f"{alias.alias_id} has no earlier holder to go back to{gone}")
        if (await self._cases.get(earlier := kept[-1])).submission.status == Submission.STATUS_INACTIVE:
            await self._lifecycle.redeploy(earlier)
        cases = self._cases.watch(earlier)
        case = await anext(case async for case in cases if case.submission.status != Submission.STATUS_PENDING)
        require(case, "rolled back to", Submission.STATUS_DEPLOYED)
        return await self._aliases.update(name, change)

    async def enter(self, name: str, challenger: str, judge: str) -> None:
        """One that has held the alias before is promoted again only on request."""

        def change(alias: Alias) -> None:
            _dismiss(alias, challenger)
            if all(own.submission_id != challenger for own in alias.moves):
                alias.challengers.add(submission_id=challenger, judge=judge)

        await self._aliases.update(name, change)

    async def review(self) -> None:
        """Promotes the challengers that have won, and forgets those that no longer can."""
        entered = [(alias.name, challenger) for alias in await self._aliases.all() for challenger in alias.challengers]
        await for_each(entered, lambda own: self._review(*own), lambda own: f"{own[1].submission_id} for {own[0]}")

    async def _review(self, name: str, challenger: Alias.Challenger) -> None:
        own = challenger.submission_id
        done, status = await self.promote(name, own, challenger.judge), (await self._cases.get(own)).submission.status
        is_out = status not in (Submission.STATUS_PENDING, Submission.STATUS_DEPLOYED)
        if is_out or done.comparison.verdict == "worse" or await self.are_twins(own, done.alias.submission_id):
            await self._aliases.update(name, lambda alias: _dismiss(alias, own))


def obstacle(record: Submission, comparison: Comparison, floor: float) -> str:
    """Why a submission may not take an alias, if it may not."""
    name = record.submission_id
    if record.status != Submission.STATUS_DEPLOYED:
        return f"{name} is {word(record, 'status')}"
    if comparison.verdict != "better":
        return f"the verdict is {comparison.verdict}: {evidence_of(comparison)}"
    if not record.HasField("family_friendly_score"):
        return f"{name} has no family-friendly score yet; `greenroom safety {name}` waits for it"
    if record.family_friendly_score < floor:
        return f"its family-friendly score, {record.family_friendly_score:.3f}, is below the floor, {floor:g}"
    return ""


def _dismiss(alias: Alias, submission_id: str) -> None:
    for challenger in [own for own in alias.challengers if own.submission_id == submission_id]:
        alias.challengers.remove(challenger)
