"""Opens a home that a release wrote, in another folder than the one it was made in.

Each archive holds one of every kind of record, and its mesh was killed in the middle of a job and of a submission.
`make_home.py` makes them. Release 0.2.0 is commit a7806ad.
"""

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
def old_home(request, tmp_path_factory):
    home = Home(unpacked(request.param, tmp_path_factory.mktemp("release")), admin_token=ADMIN)
    text = (home.path / "expected.json").read_text()
    home.expected = json.loads(text.replace(json.loads(text)["made_at"], str(home.path)))
    home.run("up", "--detach")
    with Client(settings=Settings(home=home.path, admin_token=ADMIN)) as home.connected:
        yield home
    home.run("down")


def differences(was, now, path=""):
    """The places where `now` lacks or changes something of `was`. Extra keys in `now` are allowed."""
    if isinstance(was, dict) and isinstance(now, dict):
        return [found for key in was for found in differences(was[key], now.get(key, "missing"), f"{path}.{key}")]
    if isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        return [
            found for at, both in enumerate(zip(was, now, strict=True)) for found in differences(*both, f"{path}[{at}]")
        ]
    return [] if now == (pytest.approx(was) if isinstance(was, float) else was) else [(path, was, now)]


def test_its_records_votes_aliases_and_tokens_are_as_the_release_showed_them(old_home):
    for command, was in old_home.expected["output"].items():
        now = old_home.json(*command.split())
        if command == "ls":  # without the two that were interrupted
            now |= {"submissions": now["submissions"][1:], "jobs": now["jobs"][1:]}
        if command.startswith("leaderboard"):  # the interrupted submission gets a row once it has been deployed
            now["rows"] = [row for row in now["rows"] if row["name"] != old_home.expected["pending_submission"]]
        assert not differences(was, now), command
    with Client(settings=Settings(home=old_home.path), token=old_home.expected["voter_token"]) as voter:
        assert voter.leaderboard().num_votes == 4
        with pytest.raises(Forbidden):
            voter.latest()


def test_its_submissions_keep_the_prompts_that_they_were_rated_with(old_home):
    client, prompts = old_home.connected, old_home.expected["prompts"]
    assert {name: client.chat(name, HELLO).model_input for name in prompts} == prompts
    assert client.chat("production", HELLO).model_input == prompts["tiny_v1"]


def test_its_weights_can_be_exported_from_the_new_place(old_home, tmp_path):
    for name in ("tiny_v1", old_home.expected["job_id"]):
        assert "model.safetensors" in [file.path for file in old_home.connected.export(name, tmp_path / name)]


def test_the_interrupted_job_and_submission_finish(old_home):
    job, record = (
        old_home.connected.wait_job(old_home.expected["running_job"]),
        old_home.connected.wait(old_home.expected["pending_submission"]),
    )
    assert (job.status, record.status) == (job.STATUS_DONE, record.STATUS_DEPLOYED)
    assert [step.step for step in job.history] == [*range(60)] and job.attempts == 2


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_it_stays_closed_needs_its_store_and_remembers_imported_votes(archive, tmp_path):
    home = Home(unpacked(archive, tmp_path / "home"), admin_token=ADMIN, local_worker=False)
    try:
        assert "this mesh is closed" in Home(home.path).run("ls", code=2).stderr
        shutil.move(home.path / "store", tmp_path / "store")
        assert "set GREENROOM_STORE" in home.run("ls", code=2).stderr
        home.configure(store=str(tmp_path / "store"))
        (tmp_path / "votes.csv").write_text(VOTES + "ant,bee,left\n")
        assert home.json("votes", "import", tmp_path / "votes.csv") == {"imported": 1, "already_known": 3}
    finally:
        home.run("down")
