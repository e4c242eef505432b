"""An in-memory summary of all submissions and aliases, for what needs all of them at once, such as the leaderboard."""

import asyncio
from typing import NamedTuple

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.core.errors import NotFound
from greenroom.core.io.proto_json import field_or_none
from greenroom.core.names import SubmissionName, fingerprint
from greenroom.gateway import tables
from greenroom.gateway.submissions.kinds.registry import kind_of
from greenroom.v1.alias_pb2 import Alias
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Submission

MEASURED_FIELDS = ("family_friendly_score", "throughput_3p7s")
OPTIONAL_FIELDS = ("create_time", "teardown_time", *MEASURED_FIELDS)
MAX_SUGGESTED_IDS = 5


class Summary(NamedTuple):
    """A few fields of a record, so that thousands fit in memory."""

    submission: Submission
    fingerprint: str

    @classmethod
    def of(cls, record: Case) -> "Summary":
        full = record.submission
        brief = Submission(**{field: field_or_none(full, field) for field in OPTIONAL_FIELDS})
        brief.submission_id, brief.status = full.submission_id, full.status
        brief.model_name, brief.display_name = full.model_name, full.display_name
        return cls(brief, kind_of(record).fingerprint())


class SubmissionIndex:
    """Submissions with the same weights and settings are twins. They share their votes, as one contender.

    A contender is named by the id of its oldest submission.
    """

    def __init__(self, summaries: dict[str, Summary], aliases: dict[str, Alias]) -> None:
        self.submissions = {key: summary.submission for key, summary in summaries.items()}  # oldest first
        self.aliases = aliases
        self.contenders: dict[str, list[Submission]] = {}
        self.deployed: dict[str, list[Submission]] = {}  # by contender
        self.twins: dict[str, str] = {}  # the contender of each submission that has an older twin
        oldest: dict[str, str] = {}
        for submission_id, (submission, content) in summaries.items():
            if content:
                contender = oldest.setdefault(content, submission_id)
                self.contenders.setdefault(contender, []).append(submission)
                if submission.status == Submission.STATUS_DEPLOYED:
                    self.deployed.setdefault(contender, []).append(submission)
                if contender != submission_id:
                    self.twins[submission_id] = contender
        self.twins_hash = fingerprint(self.twins) if self.twins else ""

    def id_of(self, name: str) -> str:
        """Resolves an alias. Any other name is returned as an id, even if no submission has it."""
        name = SubmissionName(name).id
        return self.aliases[name].submission_id if name in self.aliases else name

    def contender(self, name: str) -> str:
        if (submission_id := self.id_of(name)) not in self.submissions:
            raise self.not_found(submission_id)
        return self.twins.get(submission_id, submission_id)

    def eligible(self, floor: float | None) -> dict[str, Submission]:
        """A deployed submission of each contender. With a floor, it needs a family-friendly score of at least that."""
        return {
            contender: entry
            for contender, entries in self.deployed.items()
            for entry in entries
            if floor is None or (entry.HasField("family_friendly_score") and entry.family_friendly_score >= floor)
        }

    def not_found(self, name: str) -> NotFound:
        return NotFound(f"there is no submission {name}; {self.label_hint(name) or '`greenroom ls` lists them'}")

    def label_hint(self, name: str) -> str:
        """If `name` is a model_name or a display_name, says which ids to use instead.

        Those are free text that any developer can repeat, so commands do not accept them.
        """
        ids = [key for key, entry in self.submissions.items() if name in (entry.model_name, entry.display_name)]
        if not ids or name in self.submissions:
            return ""
        return f"{name} is only a label, so use the submission's id: {' or '.join(ids[-MAX_SUGGESTED_IDS:])}"


class IndexCache:
    """Keeps the index up to date by reading only the records that any replica has changed."""

    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, asyncio.Lock()
        self._summaries: dict[str, Summary] = {}
        self._index, self._last_change = SubmissionIndex({}, {}), 0

    async def current(self) -> SubmissionIndex:
        async with self._lock:
            summaries, aliases, self._last_change = await self._database.read(self._read_changes)
            changed = {key: summary for key, summary in summaries.items() if summary != self._summaries.get(key)}
            if changed or aliases != self._index.aliases:
                self._summaries |= changed
                self._index = SubmissionIndex(self._summaries, aliases)
            return self._index

    def _read_changes(self, connection: sa.Connection) -> tuple[dict[str, Summary], dict[str, Alias], int]:
        columns = tables.submissions.c
        query = sa.select(columns.number, columns.submission_id, columns.packed, columns.change)
        summaries, last_change = [], self._last_change
        for row in connection.execute(query.where(columns.change > last_change)):
            summaries.append((row.number, row.submission_id, Summary.of(row.packed)))
            last_change = max(last_change, row.change)
        aliases = sorted(connection.execute(sa.select(tables.aliases.c.alias_id, tables.aliases.c.document)))
        return {key: summary for _, key, summary in sorted(summaries)}, dict(map(tuple, aliases)), last_change
