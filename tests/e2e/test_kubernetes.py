"""The chart and the kubernetes runtime against a real API server, each service under the chart's own account."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from greenroom.core.settings import Settings
from greenroom.deployer import templater
from greenroom.stores.open_store import open_store
from greenroom.v1.deployer_pb2 import Template
from tests.support import shared
from tests.support.cluster import ADMIN, INSIDE, Cluster
from tests.support.controller import Controller
from tests.support.kubernetes import CHART, JOBS, PODS, SERVICES, rendered, running_api_server
from tests.support.mesh import HELLO, QUICK, UNQUANTIZED, eventually, free_port, program
from tests.support.models import ascii_model, save_model
from tests.support.s3 import KEYS, new_bucket

ROOT = Path(__file__).parents[2]
SECRET = {"AWS_ACCESS_KEY_ID": KEYS["access_key"], "AWS_SECRET_ACCESS_KEY": KEYS["secret_key"]}
SECRET |= {"GREENROOM_SERVICE_TOKEN": INSIDE}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bucket(minio_url):
    return new_bucket(minio_url)


@pytest.fixture(scope="module")
def server(tmp_path_factory, bucket):
    values = {"image": "greenroom:test", "store": bucket["store"], "s3Endpoint": bucket["s3_endpoint"]}
    values |= {"gateway": {"tlsSecret": "tls"}, "endpointSecret": "keys", "imagePullSecrets": ["registry"]}
    values |= {
        "workers": {"gpu": "", "cpus": 1, "device_bytes": "4GiB", "start_seconds": 180},
        "settings": {"takeover_seconds": 6},
    }
    with running_api_server(tmp_path_factory.mktemp("kubernetes")) as running:
        for document in rendered(**values):
            running.create(document)
        yield running


@pytest.fixture(scope="module")
def controller(server, tmp_path_factory):
    with Controller(server, tmp_path_factory.mktemp("pods"), SECRET) as running:
        yield running
    for secret in (ADMIN, INSIDE, KEYS["secret_key"]):
        assert secret not in json.dumps(running.seen)


@pytest.fixture(scope="module")
def client(server, controller, postgres, bucket, tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), {"database": postgres.new_database(), **bucket}, ["deployer"])
    for node in cluster.nodes:
        node.environment |= server.list(("v1", "ConfigMap"))["mesh"]["data"]
        node.environment["KUBECONFIG"] = server.kubeconfig(f"mesh-{node.service.replace('_', '-')}")
    with cluster, cluster.client() as connected:
        yield connected
    assert "Traceback" not in cluster.logs()


def test_each_account_has_only_the_permissions_that_it_needs(server):
    def may(account, kind):
        headers = {"authorization": f"Bearer {server.token_of(f'mesh-{account}')}"}
        return server.http.delete(server.path(*kind, "nothing"), headers=headers).status_code != 403

    kinds = {"services": SERVICES, "jobs": JOBS, "pods": PODS, "secrets": ("v1", "Secret")}
    accounts = [name.removeprefix("mesh-") for name in server.list(("v1", "ServiceAccount"))]
    allowed = {(account, name) for account in accounts for name, kind in kinds.items() if may(account, kind)}
    assert len(accounts) == 8 and allowed == {("deployer", "services"), ("quantizer", "jobs"), ("trainer", "jobs")}


@pytest.mark.parametrize(
    ("values", "problem"),
    [({}, "gateway.tlsSecret"), ({"gateway": {"plaintext": True}, "settings": {"admin_token": "x"}}, "the Secret")],
)
def test_the_chart_refuses_an_unsafe_set_up(values, problem):
    with pytest.raises(AssertionError, match=problem):
        rendered(image="greenroom", store="s3://a/b", **values)


def test_the_compose_file_is_valid_and_its_settings_are_ours():
    variables = os.environ | {"GREENROOM_ADMIN_TOKEN": ADMIN, "STORAGE_PASSWORD": "password"}
    command = [program("docker-compose"), "--file", CHART.parents[1] / "compose.yaml", "config"]
    services = yaml.safe_load(subprocess.check_output(command, env=variables))["services"]
    ours = services["gateway"]["environment"].items()
    Settings(**{key.removeprefix("GREENROOM_").lower(): value for key, value in ours if key.startswith("GREENROOM_")})
    assert all(port["host_ip"] == "127.0.0.1" for service in services.values() for port in service.get("ports", []))


@pytest.mark.parametrize("engine", ["", "vllm"])
def test_kserves_own_schema_takes_a_predictor_on_gpus(server, engine):
    shared.data("kserve-crd")
    cluster = {"image": "greenroom:cuda", "replicas": 2, "node_selector": {"gpu": "l40s"}, "mesh": "another"}
    cluster["tolerations"] = [{"key": "nvidia.com/gpu", "operator": "Exists"}]
    template = Template(
        deployment_id=f"{'long-' * 10}name-0123abcd", artifact_digest=f"sha256:{'0' * 64}", engine=engine
    )
    manifest = templater.inference_service(template, True, Settings(store="s3://a/b", kubernetes=cluster))

    predictor = server.create(manifest, dryRun="All")["spec"]["predictor"]
    container = predictor["model"] if engine else predictor["containers"][0]
    assert (predictor["minReplicas"], container["resources"]["limits"]["nvidia.com/gpu"]) == (2, "1")
    assert container["readinessProbe"] and len(f"{manifest['metadata']['name']}-transformer-models") < 64
    with pytest.raises(AssertionError, match="unknown field"):
        server.create(manifest | {"spec": {"predictor": {"minReplica": 1}}}, dryRun="All")


def test_a_submission_is_quantized_by_a_job_served_reconciled_scaled_down_and_deleted(client, server, controller, tiny):
    record = client.submit(tiny, QUICK)
    assert record.status == record.STATUS_DEPLOYED, record.error
    assert len(client.chat(record.submission_id, HELLO).candidates) == 2
    assert any("-quantizer-" in name for name in controller.seen) and not server.list(JOBS)
    [(name, service)] = server.list(SERVICES).items()

    def predictor():
        return server.list(SERVICES)[name]["spec"]["predictor"]

    server.patch(SERVICES, name, {"spec": {"predictor": {"maxReplicas": 9}}})
    for other, labels in (("orphan", service["metadata"]["labels"]), ("not-ours", {})):
        metadata = {"name": other, "labels": labels, "annotations": {"serving.kserve.io/stop": "true"}}
        server.create({key: service[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": metadata})
    eventually(lambda: predictor()["maxReplicas"] == 1 and set(server.list(SERVICES)) == {name, "not-ours"})
    server.delete(SERVICES, "not-ours")

    client.deactivate(record.submission_id)
    assert predictor()["minReplicas"] == 0 and not client.status().deployments
    eventually(lambda: name not in controller.running)
    server.delete(SERVICES, name)
    assert client.redeploy(record.submission_id).status == record.STATUS_DEPLOYED and predictor()["minReplicas"] == 1

    client.teardown(record.submission_id)
    assert not server.list(SERVICES)


def test_a_failure_is_reported_with_the_clusters_message(client, server, controller, tmp_path):
    full = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes have a GPU"}
    failed = {"transitionStatus": "BlockedByFailedLoad"}
    failed["lastFailureInfo"] = {"reason": "ModelLoadFailed", "message": "CUDA out of memory"}
    controller.obstacle = lambda document: {"conditions": [full]}
    name = client.submit(save_model(tmp_path / "other", seed=3), UNQUANTIZED, wait=False).submission_id
    eventually(lambda: any("Unschedulable: 0/3 nodes have a GPU" in line.message for line in client.events(name)))
    assert [job["spec"]["activeDeadlineSeconds"] for job in server.list(JOBS).values()] == [180 + 3600]

    controller.obstacle = lambda document: failed if "predictor" in document["spec"] else None
    record = client.wait(name)
    assert record.error.stage == "deploy" and "ModelLoadFailed: CUDA out of memory" in record.error.message
    assert not server.list(SERVICES)
    controller.obstacle = lambda document: None


def test_a_job_trains_in_a_pod_and_resumes_when_the_pod_is_deleted(client, server, controller, tiny):
    spec = {"max_steps": 60, "checkpoint_every": 2, "max_length": 64, "batch_size": 1}
    job_id = client.train(tiny, ROOT / "examples/facts.jsonl", spec, wait=False).job_id
    eventually(lambda: client.job(job_id, brief=True).checkpoints, 120)
    [name] = server.list(JOBS)
    eventually(lambda: "activeDeadlineSeconds" not in server.list(JOBS)[name]["spec"])
    server.delete(JOBS, name)

    job = client.wait_job(job_id)
    assert (job.status, job.attempts, [step.step for step in job.history]) == (job.STATUS_DONE, 2, [*range(60)])
    assert [worker.threads for worker in client.queue().workers] == [1]
    assert any("was deleted" in line.message for line in client.job_events(job_id))
    eventually(lambda: not server.list(JOBS))


def test_our_predictor_is_the_transformer_of_kserves_vllm_server(client, controller, bucket, tmp_path):
    def start_in_place_of_vllm(model):
        store, port = open_store(model["storageUri"], Settings(**bucket)), free_port()
        for name in store.list(""):
            store.download(name, tmp_path / "pulled" / name)
        subprocess.run(
            [sys.executable, ROOT / "tests/support/to_gguf.py", tmp_path / "pulled", tmp_path / "gguf"], check=True
        )
        command = [program("llama-server"), "-m", tmp_path / "gguf", "--port", str(port), "--api-prefix", "/openai"]
        return f"http://127.0.0.1:{port}/openai", subprocess.Popen(
            [*command, "-np", "4", "-t", "1"], stderr=subprocess.DEVNULL
        )

    controller.start_vllm = start_in_place_of_vllm
    record = client.submit(ascii_model(tmp_path / "ascii"), QUICK | {"profile": "none", "engine": "vllm"})
    assert record.status == record.STATUS_DEPLOYED, record.error
    assert "<|im_start|>user\nHello" in client.chat(record.submission_id, HELLO).model_input
    client.teardown(record.submission_id)
