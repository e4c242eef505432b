"""Stores replies and judges' scores by their content, so that no evaluation generates or judges anything twice."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from greenroom.core.db.database import Database
from greenroom.core.sequences import batched
from greenroom.gateway.tables import played_replies, reply_scores
from greenroom.v1.evaluation_run_pb2 import PlayedReply

KEYS_PER_QUERY = 500


class ReplyCache:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def replies(self, keys: Sequence[str]) -> dict[str, list[PlayedReply]]:
        """For the key of each playthrough, the replies that it has so far, in order."""

        def read(connection: sa.Connection) -> dict[str, list[PlayedReply]]:
            found: dict[str, list[PlayedReply]] = {key: [] for key in keys}
            for some in batched(keys, KEYS_PER_QUERY):
                query = played_replies.select().where(played_replies.c.key.in_(some)).order_by(played_replies.c.turn)
                for row in connection.execute(query):
                    found[row.key].append(row.document)
            return found

        return await self._database.read(read)

    async def add_reply(self, key: str, turn: int, reply: PlayedReply) -> PlayedReply:
        """Stores a reply and returns it. If the turn has one already, returns that: later turns may depend on it."""

        def insert(connection: sa.Connection) -> PlayedReply:
            stored = connection.scalar(sa.select(played_replies.c.document).filter_by(key=key, turn=turn))
            if stored is None:
                connection.execute(played_replies.insert().values(key=key, turn=turn, document=reply))
            return reply if stored is None else stored

        return await self._database.write(insert)

    async def scores(self, keys: Sequence[str]) -> dict[str, float]:
        return await self._database.read(lambda connection: _scores(connection, keys))

    async def add_scores(self, scores: Mapping[str, float]) -> None:
        def insert(connection: sa.Connection) -> None:
            if new := scores.keys() - _scores(connection, [*scores]):
                connection.execute(reply_scores.insert(), [{"key": key, "score": scores[key]} for key in new])

        await self._database.write(insert)


def _scores(connection: sa.Connection, keys: Sequence[str]) -> dict[str, float]:
    queries = (reply_scores.select().where(reply_scores.c.key.in_(some)) for some in batched(keys, KEYS_PER_QUERY))
    return {row.key: row.score for query in queries for row in connection.execute(query)}
