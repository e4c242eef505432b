import asyncio
from pathlib import Path
from unittest.mock import Mock

import pytest

from greenroom import scorer
from greenroom.core.db.database import Database
from greenroom.core.errors import Aborted
from greenroom.scorer.service import Scorer
from greenroom.v1.arena_pb2 import Battle
from greenroom.v1.scorer_pb2 import RateRequest


def test_rating_reuses_the_map_of_twins_only_under_its_hash(settings):
    service = Scorer(Mock(settings=settings), Database(settings, Path(scorer.__file__).parent), None, Mock())

    async def rated(**fields):
        return {row.name for row in (await service.Rate(RateRequest(**fields), None)).rows}

    async def scenario():
        for left in "ac":
            sides = {"left": {"submission_id": left}, "right": {"submission_id": "b"}}
            await service.votes.add_judged([Battle(name=f"battles/{left}", winner=Battle.WINNER_TIE, **sides)])
        assert await rated(twins={"c": "a"}, twins_hash="one") == await rated(twins_hash="one") == {"a", "b"}
        with pytest.raises(Aborted):
            await rated(twins_hash="two")
        assert await rated() == {"a", "b", "c"}

    asyncio.run(scenario())
