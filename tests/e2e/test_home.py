"""A home's privacy, and the settings that it remembers from one start to the next."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from greenroom import storage
from greenroom.client import BadInput
from greenroom.core.db.database import Database
from tests.support.mesh import Home, eventually, folder_of
from tests.support.postgres import Postgres
from tests.support.training import FACTS, write_rows

ADMIN = "the-admin-token-of-the-tests"
# A script that makes calls as the user `nobody`. It imports first, because that user may not be able to read Python.
OTHER_ACCOUNT = """
import encodings.idna, json, os, sys, urllib.error, urllib.request, grpc
grpc.insecure_channel("127.0.0.1:1").close()  # which connects to nothing
os.setuid(65534)
def rpc(address, method):
    try:
        grpc.insecure_channel(address).unary_unary(method)(b"", timeout=20)
        return "OK"
    except grpc.RpcError as error:
        return error.code().name
def http(url):
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).status
    except urllib.error.HTTPError as error:
        return error.code
print(json.dumps([rpc(*call) if len(call) > 1 else http(*call) for call in json.loads(sys.argv[1])]))
"""


def merge(client, model):
    """Makes an artifact in the quickest way."""
    return client.merge({"merge_method": "linear", "models": [{"model": str(model)}] * 2})


def test_a_closed_mesh_never_starts_open_until_its_owner_opens_it(new_home):
    closed = new_home(admin_token=ADMIN)
    closed.run("up", "--detach")
    closed.run("down")

    unconfigured = Home(closed.path, insecure=True)
    for command in (("ls",), ("serve", "gateway")):
        assert "this mesh is closed" in unconfigured.run(*command, code=2, new_process=True).stderr
    assert unconfigured.json("home", "open") == {"opened": True}
    assert unconfigured.json("ls")["submissions"] == []


@pytest.mark.slow
def test_a_home_remembers_its_store_and_refuses_another_until_it_is_told(new_home, tiny, tmp_path):
    home = new_home(store=str(tmp_path / "first"))
    with home.client() as client:
        job = merge(client, tiny)
    home.run("down")

    unconfigured, other = Home(home.path), Home(home.path, store=str(tmp_path / "second"))
    assert unconfigured.json("export", job.job_id, tmp_path / "out")["bytes"] > 0 and not (home.path / "store").exists()
    home.run("down")
    assert f"this home's is {tmp_path / 'first'}" in other.run("ls", code=2).stderr
    other.configure(HF_HUB_OFFLINE="1")
    checks = other.json("doctor", code=1)["checks"]
    assert [check["name"] for check in checks if check["status"] == "failed"] == ["home"]

    shutil.copytree(tmp_path / "first", tmp_path / "second", dirs_exist_ok=True)
    other.run("home", "set", "--store", tmp_path / "second")
    assert unconfigured.json("show", job.job_id)["output"].startswith(str(tmp_path / "second"))


@pytest.mark.slow
def test_a_home_remembers_its_database_and_not_its_password(new_home, postgres, tiny):
    url = postgres.new_database()
    password = url.split(":")[2].partition("@")[0]
    home = new_home(database=url)
    with home.client() as client:
        job = merge(client, tiny)
    home.run("down")

    assert [listed["job_id"] for listed in Home(home.path, PGPASSWORD=password).json("ls")["jobs"]] == [job.job_id]
    home.run("down")
    assert "setting database" in Home(home.path, database=postgres.new_database()).run("ls", code=2).stderr
    assert not [path for path in home.path.rglob("*") if path.is_file() and password.encode() in path.read_bytes()]


def test_the_home_is_private_even_if_it_was_not(new_home):
    (home := new_home()).path.mkdir(0o755)
    home.run("up", "--detach")
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (home.path, home.path / "greenroom.db")} == {0}


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="only root can act as another account")
def test_another_account_reaches_nothing_but_health(client, deployed):
    mesh = client.status()
    addresses = [server.address for server in (*mesh.services, *mesh.deployments) if server.address]

    def as_other_account(calls):
        return {*json.loads(subprocess.check_output([sys.executable, "-c", OTHER_ACCOUNT, json.dumps(calls)]))}

    reflection = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    closed = [
        (mesh.grpc_address, "/greenroom.v1.GatewayService/ListSubmissions"),
        *((at, reflection) for at in addresses),
    ]
    closed += [(mesh.http_url + path,) for path in ("/", "/v1/submissions", "/v1/models", "/openapi.json")]
    assert len(addresses) > 7 and as_other_account(closed) == {"PERMISSION_DENIED", 403}
    health = [*((at, "/grpc.health.v1.Health/Check") for at in addresses), (f"{mesh.http_url}/health",)]
    assert as_other_account(health) == {"OK", 200}
    assert deployed.submission_id in httpx2.get(f"{mesh.http_url}/v1/models", trust_env=False).json()["models"]


def test_a_proxied_request_cannot_name_the_servers_folders(client, tiny):
    def check(**headers):
        asked = {"model": str(tiny), "validate_only": True}
        return httpx2.post(f"{client.status().http_url}/v1/submissions", json=asked, headers=headers, trust_env=False)

    assert check().status_code == 200
    for header in ("x-forwarded-for", "forwarded", "via", "x-real-ip"):
        assert "ALLOWED_SOURCES" in check(**{header: "203.0.113.7"}).json()["error"]["message"]


@pytest.mark.slow
@pytest.mark.parametrize("is_a_copy", [False, True], ids=["another home", "a copy of the home"])
def test_an_artifact_stays_until_the_last_mesh_on_its_store_releases_it(new_home, tiny, tmp_path, is_a_copy):
    first, second = (new_home(store=str(tmp_path / "store")) for _ in range(2))
    with first.client() as client:
        job = merge(client, tiny)
    if is_a_copy:
        first.run("down")
        shutil.copytree(first.path, second.path)
    with second.client() as client:
        assert merge(client, tiny).artifact.digest == job.artifact.digest
        client.teardown_job(job.job_id)
    assert (folder_of(job) / "model.safetensors").exists()
    first.run("teardown", job.job_id)
    assert not [path for path in (tmp_path / "store").rglob("*") if path.is_file()]


@pytest.mark.slow
def test_a_copied_home_takes_over_its_own_store_and_leaves_that_of_its_original_alone(new_home, tiny):
    original, copy, sharing = new_home(), new_home(), new_home()
    with original.client() as client:
        job = merge(client, tiny)
    original.run("down")
    for home in (copy, sharing):
        shutil.copytree(original.path, home.path)
    sharing.run("home", "set", "--store", original.path / "store")
    sharing.run("up", "--detach")
    eventually(lambda: len([*original.path.glob("store/owners/*/*")]) == 2)
    for home in (copy, original):
        home.run("teardown", job.job_id)
    assert (folder_of(job) / "model.safetensors").exists() and not [*copy.path.glob("store/artifacts/*")]


@pytest.mark.slow
def test_the_first_databases_of_two_servers_are_two_meshes(settings):
    with Postgres() as one, Postgres() as other:
        both = [settings.model_copy(update={"database": server.new_database()}) for server in (one, other)]
        assert len({Database(each, Path(storage.__file__).parent).instance() for each in both}) == 2


@pytest.mark.slow
def test_a_closed_home_is_closed_on_another_database_too(new_home, postgres):
    (closed := new_home(admin_token=ADMIN)).run("up", "--detach")
    closed.run("down")
    assert "is closed" in Home(closed.path, database=postgres.new_database()).run("ls", code=2).stderr


def test_no_copy_of_training_data_is_kept(new_home, tiny, tmp_path):
    home, secret = new_home(in_process=True, local_worker=False), "call me on 555 0100"
    valid = write_rows(tmp_path / "sound.jsonl", [*FACTS, {"input": secret, "output": "No."}])
    faulty = write_rows(tmp_path / "faulty.jsonl", [{"input": secret, "output": ""}])

    def stored():
        return [
            path
            for name in ("store", "uploads", "downloads")
            for path in (home.path / name).rglob("*")
            if path.is_file()
        ]

    with home.client() as client:
        client.train(tiny, valid, check=True)
        with pytest.raises(BadInput, match="output is empty"):
            client.train(tiny, faulty, check=True)
        assert not stored()
        job = client.train(tiny, valid, wait=False)
        assert stored() and not [path for path in stored() if secret.encode() in path.read_bytes()]
        client.cancel_job(job.job_id)
        client.teardown_job(job.job_id)
    assert not stored()
