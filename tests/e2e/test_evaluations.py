"""Evaluations from the command line, the client and HTTP, on scripted endpoints and a tiny model."""

import asyncio
import json
import shutil
from xml.etree import ElementTree

import httpx2
import pytest
import yaml

from greenroom.client import AsyncClient, Client
from greenroom.core.settings import Settings
from greenroom.v1.evaluation_pb2 import Evaluation
from tests.support.command_line import applied
from tests.support.endpoint import Refusal, hangs, says
from tests.support.mesh import QUICK_FLAGS, eventually

TOPICS = [
    "apples",
    "bridges",
    "candles",
    "deserts",
    "engines",
    "forests",
    "glaciers",
    "harbours",
    "islands",
    "jungles",
    "kettles",
    "lanterns",
    "mirrors",
    "needles",
    "orchards",
    "pianos",
    "quarries",
    "rivers",
    "saddles",
    "temples",
    "umbrellas",
    "valleys",
    "windmills",
    "yachts",
]
LOOP = " It goes round and round again." * 6


def topic_of(body):
    return body["messages"][-1]["content"].split()[-1].strip(".?")


def deployments(client):
    return {deployment.name for deployment in client.status().deployments}


def sound(body):
    return says(f"Lovely {topic_of(body)}.")


def looping(body):
    return says(f"Lovely {topic_of(body)}.{LOOP}")


@pytest.fixture(scope="module")
def home(module_home, provider, tmp_path_factory):
    """No judge can be downloaded, so none is loaded. This process has already read the Hub's variables."""
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path_factory.mktemp("hub"))}
    with applied(offline), pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", offline["HF_HOME"])
        made = module_home(in_process=True, allowed_endpoints=provider.url, **offline)
        yield made
        made.stop()


@pytest.fixture(scope="module")
def client(home):
    with home.client() as connected:
        yield connected


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    scenes = [{"character": "Mara", "lines": [f"What do you think of {topic}?"]} for topic in TOPICS]
    path = tmp_path_factory.mktemp("suites") / "topics.yaml"
    path.write_text(yaml.safe_dump({"characters": {"Mara": "Mara says little."}, "scenes": scenes}))
    return path


def test_a_looping_candidate_fails_the_gate_with_its_evidence(home, provider, suite, tmp_path):
    models = [provider.serve("looper", looping), "--baseline", provider.serve("steady", sound)]
    files = ["--report", tmp_path / "r.html", "--junit", tmp_path / "r.xml"]
    printed = home.run("eval", *models, "--suite", suite, *files, code=3).stdout
    assert printed.startswith("Keep steady: looper is worse on") and "✗ loop" in printed and "«" in printed
    assert f"report: {tmp_path / 'r.html'}" in printed and "Lovely apples.<" in (tmp_path / "r.html").read_text("utf-8")
    assert ElementTree.parse(tmp_path / "r.xml").find(".//testcase[@name='loop']/failure") is not None

    eval_id = home.json("ls")["evaluations"][0]["eval_id"]
    assert home.json("show")["eval_id"] == eval_id and eval_id in home.run("ls").stdout
    assert "24 replies" in home.run("logs", eval_id).stdout and "play" in home.run("trace", eval_id).stdout
    home.run("show", "--report", tmp_path / "again.html")
    assert (tmp_path / "again.html").read_bytes() == (tmp_path / "r.html").read_bytes()


def test_a_sound_candidate_beats_a_broken_alias_and_stored_replies_are_reused(home, client, provider, suite):
    client.create_alias("live", old := client.submit(provider.serve("old", looping)).submission_id)
    command = ["eval", provider.serve("new", sound), "--baseline", "live", "--suite", suite]
    first = home.json(*command)
    (result,) = first["results"]
    assert (result["verdict"], first["best"], first["baseline"]) == ("better", result["submission_id"], old)

    asked = len(provider.bodies)
    assert f"greenroom redeploy {first['best']}" in home.run(*command).stdout
    assert not [body for body in provider.bodies[asked:] if topic_of(body) in TOPICS]
    assert "Talking to " + old in home.run("chat").stderr


def test_a_regression_bars_a_promotion_unless_it_is_overridden(home, client, provider, suite):
    names = [client.submit(provider.serve(*model)).submission_id for model in (("good", sound), ("bad", looping))]
    client.create_alias("guarded", names[0])
    client.evaluate(names[1], "guarded", suite=suite)
    assert "loop" in home.run("alias", "promote", "guarded", names[1], code=1).stdout
    assert (
        "loop" not in home.json("alias", "promote", "guarded", names[1], "--override", code=1)["reason"]
    )  # it has no votes


def test_a_sharegpt_log_is_replayed_with_the_models_own_replies(home, provider, tmp_path):
    turns = [("human", "Describe rivers."), ("gpt", "Recorded."), ("human", "Describe pianos.")]
    (path := tmp_path / "log.json").write_text(
        json.dumps([{"conversations": [{"from": f, "value": v} for f, v in turns]}])
    )
    record = home.json("eval", provider.serve("replayed", sound), "--suite", path)
    assert (record["suite"], record["num_scenes"], record["results"][0]["verdict"]) == ("log.json", 1, None)
    last = [body for body in provider.asked("replayed") if topic_of(body) == "pianos"][-1]
    assert [turn["content"] for turn in last["messages"][-3:]] == [turns[0][1], "Lovely rivers.", turns[2][1]]


def test_a_candidate_that_fails_leaves_the_others_results_and_is_retried(home, provider, suite):
    def broken(body):
        raise Refusal(400, "no such adapter")

    models = [
        provider.serve("flaky", broken),
        provider.serve("fine", sound),
        "--baseline",
        provider.serve("ref", sound),
    ]
    record = home.json("eval", *models, "--suite", suite, "--limit", 4, code=1)
    assert "no such adapter" in record["results"][0]["error"] and record["results"][1]["verdict"] == "undecided"
    provider.serve("flaky", sound)
    assert [result["verdict"] for result in home.json("retry", record["eval_id"])["results"]] == ["undecided"] * 2


def test_a_running_evaluation_is_cancelled(home, provider, suite, tmp_path):
    eval_id = home.json("eval", provider.serve("slow", hangs), "--suite", suite, "--limit", 1, "--no-wait")["eval_id"]
    eventually(lambda: provider.asked("slow"))
    assert "add --wait" in home.run("show", eval_id, "--report", tmp_path / "r.html", code=1).stderr
    assert home.json("cancel", eval_id)["status"] == "cancelled"
    home.run("show", eval_id, "--wait", code=1)


def test_an_unknown_id_is_bad_input(home):
    assert "nobody_v9" in home.run("eval", "nobody_v9", code=2).stderr


def test_variants_share_one_deployment_and_leave_none(home, client, tiny, suite):
    flags = ["--vary", "temperature=[0.5,1.5]", "--profile", "none", *QUICK_FLAGS, "--suite", suite, "--limit", 2]
    before, seen = deployments(client), set()
    eval_id = home.json("eval", tiny.name, *flags, "--no-wait", cwd=tiny.parent)["eval_id"]
    eventually(
        lambda: seen.update(deployments(client)) or client.evaluation(eval_id).status != Evaluation.STATUS_RUNNING
    )
    record = home.json("show", eval_id, "--wait")
    assert [result["label"] for result in record["results"]] == ["temperature=0.5", "temperature=1.5"]
    made = [client.get(result["submission_id"]) for result in record["results"]]
    assert [(each.status, each.generation_params.temperature) for each in made] == [
        (made[0].STATUS_INACTIVE, 0.5),
        (made[0].STATUS_INACTIVE, 1.5),
    ]
    assert len(seen - before) == 1 and deployments(client) <= before


def test_folders_are_uploaded_to_a_remote_mesh(home, client, tiny, tmp_path):
    folders = [shutil.copytree(tiny, tmp_path / run / "final") for run in ("a", "b")]
    spec = {"profile": "none", "generation_params": {"max_input_tokens": 128, "max_output_tokens": 4, "best_of": 1}}
    with Client(client.status().grpc_address, settings=Settings(home=home.path)) as remote:
        record = remote.evaluate(folders[0], folders[1], suite=[{"lines": ["Hi"]}], spec=spec)
    assert (record.status, record.baseline_result.label) == (record.STATUS_DONE, "b/final")


def test_the_async_client_and_http_see_the_same_evaluation(home, client, provider):
    url, scenes = client.status().http_url, [{"lines": [{"say": "Describe kettles."}]}]
    body = {"candidates": [{"model": provider.serve("web", sound)}], "scenes": scenes}
    created = httpx2.post(f"{url}/v1/evaluations", json=body, trust_env=False).raise_for_status().json()

    async def replies():
        async with AsyncClient(settings=Settings(home=home.path)) as waiting:
            await waiting.wait_evaluation(created["eval_id"])
            return [each.turns[0].reply async for each in waiting.transcripts(created["eval_id"])]

    assert asyncio.run(replies()) == ["Lovely kettles."]
    listed = httpx2.get(f"{url}/v1/{created['name']}/transcripts", trust_env=False).json()
    assert listed["transcripts"][0]["turns"][0]["reply"] == "Lovely kettles."
