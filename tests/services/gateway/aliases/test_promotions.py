"""The review of challengers, with real aliases and a stand-in for the scorer."""

import asyncio
from pathlib import Path
from types import SimpleNamespace

import pytest

from greenroom import gateway
from greenroom.core.db.database import Database
from greenroom.core.errors import BadInput, Unavailable
from greenroom.gateway.aliases.promotions import Promotions
from greenroom.gateway.arena.ratings import Ratings
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.v1.arena_pb2 import Comparison
from greenroom.v1.pipeline_pb2 import Case


@pytest.mark.parametrize("obstacle", ["a twin of the holder", "an error"])
def test_one_challenger_never_keeps_a_later_one_from_the_alias(settings, obstacle):
    async def weigh(asked):
        first, second = (asked.twins.get(name, name) for name in (asked.request.first, asked.request.second))
        if first == second:
            raise BadInput("both are one")
        if first == "m_v2":
            raise Unavailable("no verdict")
        return Comparison(first=first, second=second, verdict="better")

    cases = SubmissionRepository(Database(settings, Path(gateway.__file__).parent), None)
    host = SimpleNamespace(peers=SimpleNamespace(scorer=SimpleNamespace(Weigh=weigh)))
    promotions = Promotions(settings, cases, Ratings(host, cases), None)

    async def scenario():
        for weights in ("old", "old" if obstacle == "a twin of the holder" else "other", "new"):
            record = {"model_repo": "m", "status": "STATUS_DEPLOYED", "family_friendly_score": 1}
            await cases.create(Case(submission=record, template={"endpoint": weights}), "", "", [])
        await cases.aliases.create("production", "m_v1")
        for challenger in ("m_v2", "m_v3"):
            await promotions.enter("production", challenger, "")
        [error] = await asyncio.gather(promotions.review(), return_exceptions=True)
        return await cases.aliases.get("production"), error

    alias, error = asyncio.run(scenario())
    assert alias.submission_id == "m_v3"
    if obstacle == "an error":
        assert error.__notes__ == ["m_v2 for aliases/production"] and len(alias.challengers) == 1
    else:
        assert error is None and not alias.challengers
