"""A home that a release made, as `make_home.py` describes, opens whole: in another place, and after a crash."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from greenroom.client import Client, Forbidden
from greenroom.core.settings import Settings
from tests.releases.make_home import ADMIN, HELLO, VOTES
from tests.support.mesh import Home

ARCHIVES = sorted(Path(__file__).parent.glob("home-*.tar.xz"))


def unpacked(archive, folder):
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name)
def old(request, tmp_path_factory):
    home = Home(unpacked(request.param, tmp_path_factory.mktemp("release")), GREENROOM_ADMIN_TOKEN=ADMIN)
    text = (home.path / "expected.json").read_text()
    home.expected = json.loads(text.replace(json.loads(text)["made_at"], str(home.path)))
    home.run("up", "--detach")
    with Client(settings=Settings(home=home.path, admin_token=ADMIN)) as home.connected:
        yield home
    home.run("down")


def differences(was, now, path=""):
    """Where `now` lacks or changes anything of `was`. It may have more keys."""
    if isinstance(was, dict) and isinstance(now, dict):
        return [found for key in was for found in differences(was[key], now.get(key, "missing"), f"{path}.{key}")]
    if isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        return [
            found for at, both in enumerate(zip(was, now, strict=True)) for found in differences(*both, f"{path}[{at}]")
        ]
    return [] if now == (pytest.approx(was) if isinstance(was, float) else was) else [(path, was, now)]


def test_its_records_votes_aliases_and_tokens_are_as_the_release_showed_them(old):
    for command, was in old.expected["output"].items():
        now = old.json(*command.split())
        if command == "ls":  # less the two that it was at when it was killed
            now |= {"submissions": now["submissions"][1:], "jobs": now["jobs"][1:]}
        assert not differences(was, now), command
    with Client(settings=Settings(home=old.path), token=old.expected["voter_token"]) as voter:
        assert voter.leaderboard().num_votes == 4
        with pytest.raises(Forbidden):
            voter.latest()


def test_its_submissions_keep_the_prompts_that_they_were_rated_with(old):
    client, prompts = old.connected, old.expected["prompts"]
    assert {name: client.chat(name, HELLO).model_input for name in prompts} == prompts
    assert client.chat("production", HELLO).model_input == prompts["tiny_v1"]


def test_its_weights_can_be_exported_from_the_new_place(old, tmp_path):
    for name in ("tiny_v1", old.expected["job_id"]):
        assert "model.safetensors" in [file.path for file in old.connected.export(name, tmp_path / name)]


def test_the_job_and_the_submission_that_it_was_at_are_finished(old):
    job, record = (
        old.connected.wait_job(old.expected["running_job"]),
        old.connected.wait(old.expected["pending_submission"]),
    )
    assert (job.status, record.status) == (job.STATUS_DONE, record.STATUS_DEPLOYED)
    assert [step.step for step in job.history] == [*range(60)] and job.attempts == 2


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_it_is_known_to_be_closed_to_have_a_store_and_to_have_imported_a_file(archive, tmp_path):
    home = Home(unpacked(archive, tmp_path / "home"), GREENROOM_ADMIN_TOKEN=ADMIN, GREENROOM_LOCAL_WORKER="false")
    try:
        assert "this mesh is closed" in Home(home.path).run("ls", code=2).stderr
        shutil.move(home.path / "store", tmp_path / "store")
        assert "set GREENROOM_STORE" in home.run("ls", code=2).stderr
        home.environment["GREENROOM_STORE"] = str(tmp_path / "store")
        (tmp_path / "votes.csv").write_text(VOTES + "ant,bee,left\n")
        assert home.json("votes", "import", tmp_path / "votes.csv") == {"imported": 1, "already_known": 3}
    finally:
        home.run("down")
