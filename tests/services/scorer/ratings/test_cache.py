"""Ratings of stored votes, on SQLite and PostgreSQL, including more models than can be rated together."""

import asyncio
import random
from pathlib import Path

import pytest

from greenroom import scorer
from greenroom.core.db.database import Database
from greenroom.core.errors import AlreadyExists, Exhausted, NotFound
from greenroom.scorer.ratings import cache
from greenroom.scorer.ratings.fit import fit
from greenroom.scorer.votes.arrays import Row, VotesBuilder
from greenroom.scorer.votes.repository import VoteRepository
from greenroom.scorer.votes.sources import VoteSources
from greenroom.v1.arena_pb2 import Battle, CastVoteRequest, GetLeaderboardRequest


def battles(count, rng):
    pairs = (rng.sample("abc", 2) for _ in range(count))
    sides = ({"left": {"submission_id": left}, "right": {"submission_id": right}} for left, right in pairs)
    winners = [Battle.WINNER_LEFT, Battle.WINNER_RIGHT]
    return [Battle(**side, name=f"battles/{rng.random()}", winner=rng.choice(winners)) for side in sides]


def test_a_small_arena_is_exact_and_a_large_one_lags_by_under_one_percent(database_settings, monkeypatch):
    monkeypatch.setattr(cache, "EXACT_VOTES", 500)
    monkeypatch.setattr(cache, "REST_FACTOR", 0)

    async def scenario():
        rng, (ours, theirs) = (
            random.Random(0),
            (Database(database_settings, Path(scorer.__file__).parent) for _ in range(2)),
        )
        rated = cache.RatingsCache(ours, VoteRepository(ours, 60), VoteSources(ours, None))

        async def after(count, **twins):
            await VoteRepository(theirs, 60).add_judged(battles(count, rng))
            return await rated.rate(GetLeaderboardRequest(), twins, [])

        assert [(await after(count)).num_votes for count in (400, 1, 599, 5)] == [400, 401, 1000, 1000]
        while (await after(0)).num_votes != 1005:
            await asyncio.sleep(0.01)
        assert (await after(20)).num_votes == 1025
        assert {row.name for row in (await after(20, c="a")).rows} == {"a", "b"}

    asyncio.run(asyncio.wait_for(scenario(), 60))


def test_only_the_models_that_were_voted_on_last_are_rated_and_all_keep_their_counts():
    rows = [("old", "a", 1), ("old", "b", 0.5), *[("a", "b", 1)] * 3, ("b", "a", 1)]
    found = fit(VotesBuilder().add(Row(*row, conversation="") for row in rows), {}, max_models=2)

    a, b = found.board.rows
    assert a.rating - b.rating == pytest.approx(190.85, abs=0.01)  # 400 log10(3)
    assert (a.num_battles, found.board.num_votes) == (5, 4) and "of 3 models, the 2" in found.board.warnings[0]
    [old] = found.leaderboard(["old", "unknown"]).rows
    assert (old.HasField("rating"), old.num_battles, old.win_ratio) == (False, 2, 0.75)


def test_concurrent_votes_succeed_or_fail_independently(database_settings):
    async def scenario():
        repository = VoteRepository(Database(database_settings, Path(scorer.__file__).parent), votes_per_minute=2)
        sides = {"left": {"submission_id": "a"}, "right": {"submission_id": "b"}}
        one, two, three = [(await repository.open_battle(Battle(**sides))).name for _ in range(3)]
        requests = [(one, "ada"), (one, "ada"), (one, "bob"), ("battles/none", "ada"), (two, "ada"), (three, "ada")]
        votes = (CastVoteRequest(name=name, voter=voter, winner=Battle.WINNER_TIE) for name, voter in requests)
        outcomes = await asyncio.gather(*map(repository.cast_vote, votes), return_exceptions=True)
        assert [*map(type, outcomes)] == [Battle, Battle, AlreadyExists, NotFound, Battle, Exhausted]
        assert [battle.name for _, battle in await repository.page("", 0, 10)] == [one, two]

    asyncio.run(scenario())
