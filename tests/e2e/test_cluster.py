"""Each service in its own process and folder, on PostgreSQL and MinIO, with two gateways."""

import json
import signal
import urllib.request
from pathlib import Path

import psycopg
import pytest

from greenroom.core.errors import WrongState
from tests.support.cluster import ADMIN, INSIDE, Cluster
from tests.support.mesh import HELLO, QUICK, QUICK_FLAGS, eventually, free_port, stages
from tests.support.models import save_classifier, save_model
from tests.support.postgres import PASSWORD
from tests.support.s3 import KEYS, new_bucket

FACTS = Path(__file__).parents[2] / "examples/facts.jsonl"
METRICS_PORT = free_port()

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres, minio_url):
    folder = tmp_path_factory.mktemp("cluster")
    settings = {"database": postgres.new_database(), **new_bucket(minio_url), "family_friendly_margin": 0.5}
    settings["family_friendly_judge"] = str(save_classifier(folder / "judge", "gpt2"))
    twice = ("gateway", "deployer", "storage", "scorer")
    with Cluster(folder, settings, twice, {"stress_checker": {"metrics_port": METRICS_PORT}}) as running:
        yield running
    for secret in (ADMIN, INSIDE, PASSWORD, KEYS["secret_key"]):
        assert secret not in running.logs()
    assert "Traceback" not in running.logs()


@pytest.fixture(scope="module")
def first(cluster, tiny):
    return cluster.user.json("submit", tiny, *QUICK_FLAGS)


@pytest.fixture
def restored_afterwards(cluster):
    yield
    cluster.restart_dead_nodes()
    cluster.wait_for_replicas()


def test_a_model_goes_from_a_users_disk_to_a_verdict_through_either_gateway(cluster, first):
    assert first["status"] == "deployed" and first["artifact"]["uri"].startswith("s3://")
    one, two = (cluster.client(gateway=node) for node in cluster.of("gateway"))
    rival = two.resubmit(name := first["submission_id"], {"generation_params": {"temperature": 0.5}})
    assert stages(rival)["quantize"].cached and one.get(rival.submission_id).status == rival.STATUS_DEPLOYED
    assert one.chat(name, HELLO, seed=1).candidates == two.chat(name, HELLO, seed=1).candidates
    assert two.score(name).family_friendly.replies >= 24

    for caster, reader, count in ((one, two, 1), (two, one, 2)):
        reader.vote(caster.battle(HELLO).name, "left", "a\0voter")
        assert caster.leaderboard().num_votes == caster.get(name).num_battles == count

    services = {span.service for span in two.trace(name).spans}
    assert services >= {"gateway", "quantizer", "storage", "deployer", "predictor", "stress_checker", "scorer"}
    metrics = urllib.request.urlopen(f"http://127.0.0.1:{METRICS_PORT}/metrics").read().decode()
    assert 'greenroom_requests_total{method="greenroom.v1.StressCheckerService/RunStressCheck"' in metrics


def test_a_job_trains_and_its_result_can_be_exported(cluster, tiny, tmp_path):
    job = cluster.user.json("train", tiny, FACTS, "--set=max_steps=3", "--set=max_length=64")
    assert job["status"] == "done" and job["output"].startswith("s3://") and len(job["history"]) == 3
    cluster.user.run("export", job["job_id"], tmp_path / "out")
    assert json.loads((tmp_path / "out/config.json").read_text())["model_type"] == "llama"


@pytest.mark.usefixtures("restored_afterwards")
def test_the_work_of_a_dead_gateway_and_a_hung_deployer_is_taken_over(cluster, first, tmp_path):
    (killed, survivor), deployers = cluster.of("gateway"), cluster.of("deployer")
    with psycopg.connect(cluster.settings["database"]) as connection:
        [address] = connection.execute(
            "SELECT address FROM replicas WHERE service = 'deployer' ORDER BY number"
        ).fetchone()
    leader = next(node for node in deployers if node.address == address)
    with cluster.client(gateway=killed) as client:
        reply = client.chat(first["submission_id"], HELLO, seed=1)
        name = client.submit(save_model(tmp_path / "other", seed=7), QUICK, wait=False).submission_id
        eventually(lambda: stages(client.get(name))["quantize"].attempts)
        killed.kill()
    leader.process.send_signal(signal.SIGSTOP)

    with cluster.client(gateway=survivor) as client:
        eventually(lambda: stages(client.get(name))["quantize"].attempts > 1)
        eventually(lambda: [s.address for s in client.status().services if s.name == "deployer"] != [address])
        leader.process.send_signal(signal.SIGCONT)
        assert leader.process.wait(30) == 1 and "taken over" in leader.log.read_text()
        record = client.wait(name)
        assert record.status == record.STATUS_DEPLOYED and stages(record)["preflight"].attempts == 1
        assert client.chat(first["submission_id"], HELLO, seed=1).candidates == reply.candidates
        assert not leader.processes()

        client.teardown(name)
        with pytest.raises(WrongState):
            client.chat(name, HELLO)
