"""Who has voted: people, and each judge under its title, which changes with its model or its rubric."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.core.errors import BadInput, NotFound
from greenroom.core.names import PEOPLE
from greenroom.scorer.judges.registry import JudgeSpec
from greenroom.scorer.tables import votes


class VoteSources:
    """A source is a value of the votes' `judge` column: a judge's title, or nothing for people."""

    def __init__(self, database: Database, choose: Callable[[str], Awaitable[JudgeSpec]]) -> None:
        self._database, self._choose, self._lock = database, choose, asyncio.Lock()
        self._counts: dict[str, int] = {}  # the source that voted last is last
        self._read_up_to = 0

    async def counts(self) -> dict[str, int]:
        """The votes of each source: people, and then the judges, the one that voted last first."""
        async with self._lock:
            # Grouping by an expression keeps SQLite from walking the whole index of judges for the few new rows.
            judge, last = votes.c.judge.concat(sa.literal_column("''")), sa.func.max(votes.c.number)
            query = sa.select(judge, sa.func.count(), last).where(votes.c.number > self._read_up_to)
            news = await self._database.read(lambda c: c.execute(query.group_by(judge).order_by(last)).all())
            for source, count, self._read_up_to in news:
                self._counts[source] = self._counts.pop(source, 0) + count
            people = {"": self._counts[""]} if "" in self._counts else {}
            return people | dict(reversed(self._counts.items()))

    async def named(self, asked: str) -> str:
        """The source that a request means. A judge's name means the judge as it is now, not under an earlier rubric."""
        sources = [*await self.counts()]
        if asked in ("", PEOPLE):
            return sources[0] if sources and not asked else ""
        if asked in sources:
            return asked
        versions = [source for source in sources if source.startswith(f"{asked} (")]
        if versions and (source := await self._title(asked) or versions[0]) in versions:
            return source
        problem = f"{asked} has changed since it voted" if versions else f"no judge called {asked} has voted"
        raise NotFound(f"{problem}; use {', '.join([PEOPLE, *filter(None, sources)])}")

    async def deciding(self, asked: str) -> str:
        """The source that retires models. It is never an earlier version of a judge, unless its title is asked for."""
        name = asked or (await self.named("")).partition(" (")[0] or PEOPLE
        try:
            return await self.named(name)
        except NotFound:
            if title := await self._title(name):  # it has yet to vote
                return title
            raise

    async def _title(self, name: str) -> str:
        with contextlib.suppress(BadInput):  # it is no longer configured, or its votes were imported
            return (await self._choose(name)).title
        return ""
