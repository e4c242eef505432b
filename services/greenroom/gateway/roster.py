"""Submissions as the arena sees them. Those with the same weights and settings are one contender."""

from collections.abc import Iterable

from greenroom.core.errors import NotFound
from greenroom.core.names import fingerprint, resource_id
from greenroom.v1.alias_pb2 import Alias
from greenroom.v1.arena_pb2 import Leaderboard
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Submission


def fingerprint_of(case: Case) -> str:
    """Of all that shapes a reply."""
    if case.members:
        return fingerprint(*sorted(member.fingerprint for member in case.members))
    record = case.submission
    settings = (
        part.SerializeToString(deterministic=True)
        for part in (record.generation_params, record.formatter, record.reward)
    )
    return fingerprint(record.artifact.digest or record.submission_id, case.template.engine, *settings)


class Roster:
    def __init__(self, cases: Iterable[Case], aliases: Iterable[Alias] = ()) -> None:
        """Takes them oldest first. A contender has the name of its first submission."""
        self.cases = {case.submission.submission_id: case for case in cases}
        self.aliases = {alias.alias_id: alias for alias in aliases}
        self.contenders: dict[str, list[Submission]] = {}
        self.twins: dict[str, str] = {}
        firsts: dict[str, str] = {}
        for submission_id, case in self.cases.items():
            if not case.members and not case.HasField("template"):  # its settings are not yet whole
                continue
            first = firsts.setdefault(fingerprint_of(case), submission_id)
            self.contenders.setdefault(first, []).append(case.submission)
            self.twins |= {submission_id: first} if first != submission_id else {}

    def id_of(self, name: str) -> str:
        name = resource_id(name, "submissions")
        return self.aliases[name].submission_id if name in self.aliases else name

    def contender(self, name: str) -> str:
        if (submission_id := self.id_of(name)) not in self.cases:
            raise NotFound(f"there is no submission {submission_id}; `greenroom ls` lists them")
        return self.twins.get(submission_id, submission_id)

    def deployed(self, contender: str) -> list[Submission]:
        return [record for record in self.contenders.get(contender, []) if record.status == Submission.STATUS_DEPLOYED]

    def fighters(self, floor: float | None) -> dict[str, Submission]:
        """A deployed submission of each contender that may enter. With a floor, one without a score may not."""
        return {
            name: record
            for name in self.contenders
            for record in self.deployed(name)
            if floor is None or (record.HasField("family_friendly_score") and record.family_friendly_score >= floor)
        }

    def complete(self, board: Leaderboard) -> None:
        """Adds deployed contenders that have no votes, what the records know, and the frontier."""
        rated = {row.name for row in board.rows}
        board.rows.extend(Leaderboard.Row(name=n) for n in self.contenders if n not in rated and self.deployed(n))
        for row in board.rows:
            if records := self.contenders.get(row.name):
                row.submissions.extend(record.submission_id for record in records)
                status = (self.deployed(row.name) or records)[-1].status
                row.status = Submission.Status.Name(status).removeprefix("STATUS_").lower()
                for field in ("family_friendly_score", "throughput_3p7s"):
                    if known := [getattr(record, field) for record in records if record.HasField(field)]:
                        setattr(row, field, known[-1])
        mark_frontier(board)


def mark_frontier(board: Leaderboard) -> None:
    """A figure that is missing neither beats nor is beaten, so a row that lacks one is left unmarked."""
    fields = ("rating", "family_friendly_score", "throughput_3p7s")
    whole = [(row, [getattr(row, f) for f in fields]) for row in board.rows if all(map(row.HasField, fields))]  # type: ignore[arg-type]
    for row, own in whole:
        rivals = (theirs for other, theirs in whole if other.group == row.group and theirs != own)
        row.frontier = not any(all(a >= b for a, b in zip(theirs, own, strict=True)) for theirs in rivals)
