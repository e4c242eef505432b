"""Crashes, restarts and a store that fails."""

import contextlib
import json
import sys
import time
from pathlib import Path

import grpc
import psutil
import pytest

from greenroom.core.settings import Settings
from greenroom.gateway.pipeline.stages.registry import PIPELINE
from greenroom.stores.open_store import open_store
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.predictor_pb2_grpc import PredictorServiceStub
from tests.support.mesh import QUICK, QUICK_FLAGS, UNQUANTIZED, eventually, stages
from tests.support.models import save_model

CRASHING = [str(Path(__file__).parents[1] / "support/crashing_mesh.py")]
CONVERSATION = Path(__file__).parents[2] / "examples/conversation.json"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")]


@pytest.mark.long
def test_a_kill_in_every_stage_repeats_no_finished_one(new_home, tiny):
    home = new_home()
    for stage in PIPELINE:
        with home.spawn(stage, "up", program=CRASHING) as mesh:
            if stage == "preflight":
                mesh.stdout.readline()
                with home.spawn("submit", tiny, "--no-wait", *QUICK_FLAGS) as submit:
                    submit.communicate()
            assert mesh.wait(120) == -9
        eventually(lambda: not home.processes())  # workers exit with their parent

    record = home.json("show", "--wait")
    assert record["status"] == "deployed"
    assert [stage["attempts"] for stage in record["stages"]] == [2] * 6
    steps = [(line["stage"], line["message"][:7] == "started") for line in home.json("logs")["lines"] if line["stage"]]
    order = [PIPELINE.index(stage) for stage, _ in steps]
    assert order == sorted(order) and [stage for stage, started in steps if not started] == list(PIPELINE)
    spans = home.json("trace")["spans"]
    assert {span["parent_span_id"] for span in spans} <= {span["span_id"] for span in spans} | {None}


def test_down_leaves_nothing_and_up_brings_everything_back(new_home, tiny):
    home = new_home()
    with home.client() as client:
        pending = client.submit(tiny, QUICK, wait=False).submission_id
        eventually(lambda: stages(client.get(pending))["deploy"].attempts)
    assert home.json("down") == {"stopped": True}
    assert not home.processes() and home.json("status")["pid"] is None

    assert home.json("show", "--wait")["status"] == "deployed"
    reply = home.json("chat", "--conversation", CONVERSATION, "--seed", 3)
    status = home.json("status")
    stuck = psutil.Process(status["deployments"][0]["pid"])
    stuck.suspend()  # so it cannot notice that its parent is gone
    psutil.Process(status["pid"]).kill()

    assert home.json("chat", "--conversation", CONVERSATION, "--seed", 3)["candidates"] == reply["candidates"]
    assert stuck not in home.processes()
    home.run("down")
    assert not home.processes()
    assert "ERROR" not in (home.path / "logs/mesh.log").read_text()


def test_a_failed_upload_resends_its_missing_parts_and_quantizes_nothing_twice(new_home, s3, proxy, tmp_path):
    home = new_home(**s3)
    folder = save_model(tmp_path / "wide", intermediate_size=32768)  # three parts
    source = open_store(uri := s3["store"].replace("root", "models/wide"), Settings(**s3))
    for path in folder.iterdir():
        source.write(path.name, path.read_bytes())

    proxy.parts.clear()
    faults, fault_times = iter(["reset", 403] * 99), []
    proxy.fault = lambda method, part: (fault_times.append(time.time_ns()) or next(faults)) if part == 2 else None
    failed = home.json("submit", uri, *QUICK_FLAGS, code=1)
    (shard,) = (home.path / "scratch").glob("*/model.safetensors.done")
    assert shard.stat().st_mtime_ns < fault_times[0]  # four attempts, and the shard is that of the first
    assert failed["error"]["stage"] == "quantize" and failed["stages"][1]["attempts"] == 4

    proxy.fault = lambda method, part: None
    record = home.json("retry", failed["submission_id"])
    assert record["status"] == "deployed" and record["artifact"]["uri"].startswith(s3["store"])
    assert sorted(proxy.parts) == [1, 2, 3]
    assert s3["s3_secret_key"] not in json.dumps([record, home.json("logs"), home.json("trace")])
    home.run("teardown", record["submission_id"])
    assert open_store(s3["store"], Settings(**s3)).list("", recursive=True) == {}


@pytest.mark.long
def test_each_service_runs_alone(new_home, tiny):
    home = new_home()
    with contextlib.ExitStack() as stack:
        names = ("gateway", "scorer", "trainer", "stress_checker", "deployer", "quantizer", "storage")
        services = [stack.enter_context(home.spawn("serve", name)) for name in names]
        for service in services:
            stack.callback(service.terminate)
        addresses = [service.stdout.readline().split()[-1] for service in services]
        assert home.json("submit", tiny, *QUICK_FLAGS)["status"] == "deployed"
        assert {service["address"] for service in home.json("status")["services"]} == set(addresses)
        assert "already runs" in home.run("serve", "storage", code=1, new_process=True).stderr
        home.run("down")
        assert [service.wait(10) for service in services] == [0] * 7
    assert not home.processes()


def test_an_idle_model_is_evicted_a_busy_one_is_not_and_a_request_reloads_it(new_home, tiny):
    home = new_home(memory_bytes="800MB", idle_seconds=1)

    def states():
        return [deployment["state"] for deployment in home.json("status")["deployments"]]

    with home.client() as client:
        first = client.submit(tiny, UNQUANTIZED)
        endless = {"max_output_tokens": 2000, "best_of": 64}
        with grpc.insecure_channel(client.status().deployments[0].address) as channel:
            request = PredictRequest(text="Hi", ignore_eos=True, generation_params=endless)
            calls = [PredictorServiceStub(channel).Predict.future(request) for _ in range(20)]
            second = client.submit(tiny, QUICK, wait=False)
            eventually(lambda: any("memory" in lease.waiting_for for lease in client.status().leases))
            time.sleep(2.5)
            assert "until a model there is idle" in home.run("status").stdout and not calls[-1].done()
        assert (
            client.wait(second.submission_id).status == client.get(first.submission_id).status == first.STATUS_DEPLOYED
        )
        assert states() == ["idle", "ready"]
        assert home.json("chat", first.submission_id, "--conversation", CONVERSATION)["candidates"]
        assert states() == ["ready", "idle"]
    home.run("down")
    home.run("up", "--detach")
    assert states()[1] == "idle"
