"""`greenroom move`, which copies a home's data to PostgreSQL and S3."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.mesh import HELLO, QUICK, folder_of, stages
from tests.support.s3 import new_bucket

pytestmark = pytest.mark.slow


def test_a_home_moves_whole_and_the_mesh_goes_on_without_it(new_home, tiny, postgres, minio_url):
    bucket, database = new_bucket(minio_url), postgres.new_database()
    old = new_home(**{name: value for name, value in bucket.items() if name != "store"})
    move = ("move", "--database", database, "--store", bucket["store"])
    with old.client() as client:
        job = client.merge(
            {"merge_method": "linear", "models": [{"model": str(tiny), "parameters": {"weight": 1}}] * 2}
        )
        first = client.submit(job.job_id, QUICK)
        second = client.resubmit(first.submission_id, {"generation_params": {"temperature": 0.5}})
        client.create_alias("production", first.submission_id)
        client.vote(client.battle(HELLO).name, "left", "a\0voter")
        reply = client.chat("production", HELLO, seed=1)
    before = {command: old.json(command) for command in ("ls", "leaderboard", "logs")}
    assert "already runs" in old.run(*move, code=1).stderr
    old.run("down")

    weights = next(Path(folder_of(first)).glob("*.safetensors"))
    intact = weights.read_bytes()
    weights.write_bytes(intact[:-1] + b"?")
    assert f"{weights.name} is damaged" in old.run(*move, code=1).stderr
    weights.write_bytes(intact)
    moved = old.json(*move)
    assert (moved["rows"]["submissions"], moved["rows"]["votes"], moved["rows"]["jobs"]) == (2, 1, 1)
    assert old.json(*move) == moved

    new = new_home(**bucket, database=database)
    shutil.move(old.path / "store", old.path / "set aside")
    after = {command: new.json(command) for command in before}
    stored = json.dumps(before).replace(f"file://{old.path}", str(old.path))
    assert after == json.loads(stored.replace(str(old.path / "store"), bucket["store"])) != before
    with new.client() as client:
        assert client.chat("production", HELLO, seed=1).candidates == reply.candidates
        assert {"quantize", "deploy"} < {span.name for span in client.trace(first.submission_id).spans}
        third = client.resubmit(second.submission_id)
        assert third.submission_id.endswith("_v3") and stages(third)["quantize"].cached
        client.vote(client.battle(HELLO).name, "tie", "another")
        assert client.leaderboard().num_votes == 2
    assert "new, empty database" in old.run(*move, code=1).stderr
