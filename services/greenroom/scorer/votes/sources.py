"""The sources of votes: people, and each judge under its title, which changes with its model or rubric."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.core.errors import BadInput, NotFound
from greenroom.core.names import PEOPLE
from greenroom.scorer.judges.judge import JudgeSpec
from greenroom.scorer.tables import votes


class VoteSources:
    """A source is a value of the votes' `judge` column: a judge's title, or an empty string for people."""

    def __init__(self, database: Database, resolve_judge: Callable[[str], Awaitable[JudgeSpec]]) -> None:
        self._database, self._resolve_judge, self._lock = database, resolve_judge, asyncio.Lock()
        self._counts: dict[str, int] = {}  # in the order of their latest votes
        self._read_up_to = 0

    async def counts(self) -> dict[str, int]:
        """The number of votes by source: people first, and then the judges, starting with the one that voted last."""
        async with self._lock:
            # Grouping by an expression keeps SQLite from walking the whole index of judges for the few new rows.
            judge, last = votes.c.judge.concat(sa.literal_column("''")), sa.func.max(votes.c.number)
            query = sa.select(judge, sa.func.count(), last).where(votes.c.number > self._read_up_to)
            new_counts = await self._database.read(lambda c: c.execute(query.group_by(judge).order_by(last)).all())
            for source, count, self._read_up_to in new_counts:
                self._counts[source] = self._counts.pop(source, 0) + count
            people = {"": self._counts[""]} if "" in self._counts else {}
            return people | dict(reversed(self._counts.items()))

    async def resolve(self, requested: str) -> str:
        """The source that a request names. A judge's name means its current version, not one with an earlier rubric."""
        sources = [*await self.counts()]
        if requested in ("", PEOPLE):
            return sources[0] if sources and not requested else ""
        if requested in sources:
            return requested
        versions = [source for source in sources if source.startswith(f"{requested} (")]
        if versions and (source := await self._current_title(requested) or versions[0]) in versions:
            return source
        problem = f"{requested} has changed since it voted" if versions else f"no judge called {requested} has voted"
        raise NotFound(f"{problem}; use {', '.join([PEOPLE, *filter(None, sources)])}")

    async def for_retirement(self, requested: str) -> str:
        """The source whose votes retire models. It is an earlier version of a judge only if that title is requested."""
        name = requested or (await self.resolve("")).partition(" (")[0] or PEOPLE
        try:
            return await self.resolve(name)
        except NotFound:
            if title := await self._current_title(name):  # it has yet to vote
                return title
            raise

    async def _current_title(self, name: str) -> str:
        with contextlib.suppress(BadInput):  # it is no longer configured, or its votes were imported
            return (await self._resolve_judge(name)).title
        return ""
