"""Submissions as the arena sees them. Those with the same weights and settings are one contender."""

import functools
import json
from collections.abc import Iterable
from typing import NamedTuple

from google.protobuf import json_format

from greenroom.core.errors import NotFound
from greenroom.core.io.proto_json import given, word
from greenroom.core.names import fingerprint, resource_id
from greenroom.v1.alias_pb2 import Alias
from greenroom.v1.arena_pb2 import Leaderboard
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Submission

MEASURED = ("family_friendly_score", "throughput_3p7s")
STATUSES = {status: word(Submission(status=status), "status") for status in Submission.Status.values()}


def fingerprint_of(case: Case) -> str:
    """Of all that shapes a reply."""
    if case.members:
        return fingerprint(*sorted(member.fingerprint for member in case.members))
    record = case.submission
    settings = [
        part.SerializeToString(deterministic=True)
        for part in (record.generation_params, record.formatter, record.reward)
    ]
    if variables := json_format.MessageToDict(record.chat_template_kwargs):
        settings.append(json.dumps(variables, sort_keys=True).encode())
    weights = record.artifact.digest or case.template.endpoint or record.submission_id
    return fingerprint(weights, case.template.engine, *settings)


class Entry(NamedTuple):
    """The little that the arena needs of a case, so that thousands can be kept in memory."""

    brief: Case
    fingerprint: str | None  # None until its settings are whole

    @classmethod
    def of(cls, case: Case) -> "Entry":
        record = case.submission
        brief = Submission(**{name: given(record, name) for name in ("create_time", "teardown_time", *MEASURED)})
        brief.submission_id, brief.status = record.submission_id, record.status
        return cls(Case(submission=brief), fingerprint_of(case) if case.members or case.HasField("template") else None)


class Contenders:
    def __init__(self, entries: dict[str, Entry], aliases: Iterable[Alias] = ()) -> None:
        """Takes them oldest first. A contender has the name of its first submission."""
        self.cases = {submission_id: entry.brief for submission_id, entry in entries.items()}
        self.aliases = {alias.alias_id: alias for alias in aliases}
        self.contenders: dict[str, list[Submission]] = {}
        self.twins: dict[str, str] = {}
        firsts: dict[str, str] = {}
        for submission_id, entry in entries.items():
            if entry.fingerprint:
                first = firsts.setdefault(entry.fingerprint, submission_id)
                self.contenders.setdefault(first, []).append(entry.brief.submission)
                if first != submission_id:
                    self.twins[submission_id] = first

    def id_of(self, name: str) -> str:
        name = resource_id(name, "submissions")
        return self.aliases[name].submission_id if name in self.aliases else name

    def contender(self, name: str) -> str:
        if (submission_id := self.id_of(name)) not in self.cases:
            raise NotFound(f"there is no submission {submission_id}; `greenroom ls` lists them")
        return self.twins.get(submission_id, submission_id)

    def deployed(self, contender: str) -> list[Submission]:
        return self._deployed.get(contender, [])

    def fighters(self, floor: float | None) -> dict[str, Submission]:
        """A deployed submission of each contender that may enter. With a floor, one without a score may not."""
        return {
            name: record
            for name, records in self._deployed.items()
            for record in records
            if floor is None or (record.HasField("family_friendly_score") and record.family_friendly_score >= floor)
        }

    def complete(self, board: Leaderboard) -> None:
        """Adds the models that the board's own source has not rated, what the records know, and the frontier."""
        rated, elsewhere = {row.name for row in board.rows}, (row.name for own in board.sources for row in own.rows)
        unrated = [name for name in dict.fromkeys([*self._deployed, *elsewhere]) if name not in rated]
        board.rows.extend(Leaderboard.Row(name=name) for name in unrated)
        for rows in (board.rows, *(source.rows for source in board.sources)):
            for row in rows:
                self._describe(row)
            mark_frontier(rows)

    def _describe(self, row: Leaderboard.Row) -> None:
        if records := self.contenders.get(row.name):
            row.status = STATUSES[(self.deployed(row.name) or records)[-1].status]
            for record in records:
                row.submissions.append(record.submission_id)
                for field in MEASURED:
                    if record.HasField(field):  # type: ignore[arg-type]
                        setattr(row, field, getattr(record, field))

    @functools.cached_property
    def _deployed(self) -> dict[str, list[Submission]]:
        found: dict[str, list[Submission]] = {}
        deployed = Submission.STATUS_DEPLOYED
        for name, records in self.contenders.items():
            for record in records:
                if record.status == deployed:
                    found.setdefault(name, []).append(record)
        return found


def mark_frontier(rows: Iterable[Leaderboard.Row]) -> None:
    """A figure that is missing neither beats nor is beaten, so a row that lacks one is left unmarked."""
    whole = [row for row in rows if all(map(row.HasField, ("rating", *MEASURED)))]  # type: ignore[arg-type]
    figures = [(row.rating, row.family_friendly_score, row.throughput_3p7s) for row in whole]
    frontiers: dict[int, list[tuple[float, float, float]]] = {}
    # From the best rating down, so that whatever beats a row has come before it.
    for own, row in sorted(zip(figures, whole, strict=True), key=lambda pair: pair[0], reverse=True):
        frontier = frontiers.setdefault(row.group, [])
        row.frontier = not any(best[1] >= own[1] and best[2] >= own[2] and best != own for best in reversed(frontier))
        if row.frontier:
            frontier.append(own)
