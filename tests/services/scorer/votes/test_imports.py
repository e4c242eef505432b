"""Which of a file's votes are new, on SQLite and PostgreSQL."""

import asyncio
import random
import uuid
from pathlib import Path

import pytest

from greenroom import scorer
from greenroom.core.db.database import Database
from greenroom.core.errors import Aborted
from greenroom.scorer.votes import imports
from greenroom.scorer.votes.files import as_battles, read_votes
from greenroom.scorer.votes.repository import VoteRepository
from greenroom.scorer.votes.voters import judge_of
from greenroom.v1.arena_pb2 import ImportVotesRequest


@pytest.fixture
def database(database_settings):
    return Database(database_settings, Path(scorer.__file__).parent)


@pytest.fixture
def battles_of(tmp_path):
    def read(rows):
        """Each row is a winner, a or b, or with a battle_id such as a1, or a time and a judge such as a,9,gpt-4."""
        lines = (f"a,b,{row[0]},{row[1:]}" for row in rows.split())
        (tmp_path / "votes.csv").write_text("\n".join(["left,right,winner,battle_id,time,judge", *lines]))
        return [*as_battles(read_votes(tmp_path / "votes.csv"))]

    return read


@pytest.mark.parametrize(
    ("files", "imported"),
    [
        (["a b a", "a b a"], [3, 0]),
        (["a a", "a a a b", "a a a b a"], [2, 2, 1]),
        (["a b", "a b a", "a b b"], [2, 1, 1]),
        (["a b a", "a a b", "b a b a"], [3, 3, 4]),
        (["a b1", "a b1 a2 a", "a2 b"], [2, 2, 1]),
        (["a,1 a,2", "a,7 a,8 b,9", "a,1 a,2 b,3"], [2, 3, 1]),
        (["a b", "a,1 b,2 b,3"], [2, 1]),
        (["a,,gpt-4 a", "b a,,gpt-4 b,,gpt-4", "a,,gpt-4 a b,,gpt-4"], [2, 3, 1]),
    ],
    ids=[
        "the same",
        "grown",
        "grown in two ways",
        "unrelated",
        "some with ids",
        "other times",
        "a new column",
        "two sources",
    ],
)
def test_a_file_that_begins_with_an_earlier_import_adds_only_its_new_rows(database, battles_of, files, imported):
    requests = [ImportVotesRequest(battles=battles_of(rows)) for rows in files]
    assert [asyncio.run(imports.VoteImporter(database).add(request)).imported for request in requests] == imported


def test_an_import_in_parts_is_atomic_and_abandoned_parts_are_deleted(database, battles_of, monkeypatch):
    battles, importer = battles_of("a b a"), imports.VoteImporter(database)
    first = ImportVotesRequest(battles=battles[:2], import_id="x", more=True)
    last = ImportVotesRequest(battles=battles[2:], import_id="x", offset=2)

    async def scenario():
        await importer.add(first)
        assert not await VoteRepository(database, 1).page("", 0, 10)
        monkeypatch.setattr(imports, "ABANDONED_AFTER_SECONDS", 0)
        await importer.delete_abandoned()
        with pytest.raises(Aborted, match="1 of this import's 3"):
            await importer.add(last)
        assert [(await importer.add(part)).imported for part in (first, first, last)] == [0, 0, 3]
        assert [battle.name for _, battle in await VoteRepository(database, 1).page("", 0, 10)] == [
            b.name for b in battles
        ]

    asyncio.run(scenario())


@pytest.mark.parametrize(
    "judge",
    [
        "gpt-4",
        "gpt-4_pair",
        "GPT4o",
        "claude-3-opus",
        "claude",
        "o3-mini",
        "acme/engagement-rm",
        "my-reward-model",
        "vicuna-13b",
        "coherence (SmolLM2-135M-Instruct)",
        "koala",
    ],
)
def test_a_judge_with_a_model_like_name_is_a_model(judge):
    assert judge_of({"judge": judge}, ("koala", "b")) == judge


@pytest.mark.parametrize(
    "name", ["arena_user_973", "expert_24", "author_0", "human", "1042", "N/A", "user_7b", "ada@llm.example.com"]
)
def test_a_judge_with_a_person_like_name_is_a_person(name):
    assert judge_of({"judge": name}, ("a", "b")) == ""


def test_a_hashed_id_is_a_persons():
    rng = random.Random(0)
    ids = [uuid.UUID(int=rng.getrandbits(128)) for _ in range(500)]
    assert {judge_of({"judge": name}, ("a", "b")) for each in ids for name in (each.hex, each.hex[:12], str(each))} == {
        ""
    }


@pytest.mark.parametrize("name", ["Claude Dupont", "ada", "big-brother"])
def test_any_other_judge_is_unclear(name):
    assert judge_of({"judge": name}, ("a", "b")) is None


@pytest.mark.parametrize("column", ["voter", "annotator", "evaluator"])
def test_a_voter_is_a_person_unless_plainly_a_model(column):
    people, models = ["claude", "gemma.r", "gemma1990", "web-9b"], ["gpt-4o", "alpaca_eval_gpt4", "llm-judge"]
    assert [name for name in people + models if judge_of({column: name}, ("a", "b"))] == models
