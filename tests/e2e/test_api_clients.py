"""The gateway over HTTP and JSON, from asyncio, from TypeScript and Go, and from grpcurl."""

import asyncio
import base64
import hashlib
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import grpc
import httpx2
import pytest

from greenroom.client import AsyncClient, Client, NotFound
from greenroom.core.settings import Settings
from greenroom.v1.gateway_pb2 import DESCRIPTOR
from greenroom.v1.predictor_pb2 import GetLoadRequest
from greenroom.v1.predictor_pb2_grpc import PredictorServiceStub
from tests.support.mesh import HELLO, QUICK, eventually, program, unavailable

ROOT = Path(__file__).parents[2]
# Offline, so that a made-up model name is never sent to the Hub.
SETTINGS = {"HF_HUB_OFFLINE": "1", "stress_requests": 1, "profile_max_clients": 4}

pytestmark = pytest.mark.slow


def assert_no_traceback(home):
    home.stop()
    assert "Traceback" not in (home.path / "logs/mesh.log").read_text()


@pytest.fixture(scope="module")
def home(module_home):
    yield (shared := module_home(**SETTINGS))
    assert_no_traceback(shared)


@pytest.fixture(scope="module")
def mesh(home):
    return home.json("up", "--detach")


@pytest.fixture(scope="module")
def http(mesh):
    with httpx2.Client(base_url=mesh["http_url"], trust_env=False, timeout=300) as client:
        yield client


@pytest.fixture(scope="module")
def name(http, tiny):
    created = http.post("/v1/submissions", json={"model": str(tiny), "spec": QUICK}).json()
    *updates, last = events(http.get(f"/v1/{created['name']}:watch"))
    assert (created["status"], last["submission"]["status"]) == ("pending", "deployed")
    assert [line["number"] for update in updates for line in update["events"]][:3] == [1, 2, 3]
    return created["submission_id"]


def events(response):
    *data, last = (line.removeprefix("data: ") for line in response.text.split("\n\n") if line)
    assert response.headers["content-type"] == "text/event-stream" and last == "[DONE]"
    return [*map(json.loads, data)]


def test_http_gives_what_the_command_line_does_and_takes_protobufs_json_too(home, http, name):
    assert http.get(f"/v1/submissions/{name}").json() == home.json("show", name)
    *_, streamed = events(http.post(f"/v1/submissions/{name}:streamChat", json={"conversation": HELLO, "seed": 1}))
    protobuf_json = {"conversation": {"chatHistory": HELLO["chat_history"]}, "seed": "1"}
    assert (
        http.post(f"/v1/submissions/{name}:chat", json=protobuf_json).json()["candidates"]
        == streamed["result"]["candidates"]
    )
    prompt = http.post("/v1/prompts:render", json={"submission": name, "conversation": HELLO}).json()
    assert prompt["model_input"] == streamed["result"]["model_input"]

    changes = {
        "spec": {"generation_params": {"top_k": 3}},
        "update_mask": "generation_params.top_k,generation_params.best_of",
    }
    params = http.post(f"/v1/submissions/{name}:resubmit", json=changes | {"validate_only": True}).json()[
        "generation_params"
    ]
    assert (params["top_k"], params["best_of"], params["max_output_tokens"]) == (3, 8, 8)


def test_a_file_goes_in_and_comes_out_over_http(http):
    data = bytes(range(256))
    file = {"path": "data.bin", "size_bytes": 256, "sha256": hashlib.sha256(data).hexdigest()}
    upload = http.post("/v1/uploads", json={"files": [file]}).json()["name"]
    for offset in (0, 128):
        chunk = {"path": "data.bin", "offset": offset, "data": base64.b64encode(data[offset : offset + 128]).decode()}
        assert http.post(f"/v1/{upload}:write", json=chunk).json() == {}
    digest = http.post(f"/v1/{upload}:finish").json()["digest"]
    [chunk] = events(http.get("/v1/artifacts:read", params={"digest": digest, "path": "data.bin"}))
    assert base64.b64decode(chunk["data"]) == data


@pytest.mark.parametrize(
    ("verb", "path", "body", "code", "fields"),
    [
        ("GET", "submissions/nothing_v1", "", 404, []),
        ("GET", "submissions?page_size=many&page_sise=1", "", 400, ["page_size", "page_sise"]),
        ("PUT", "submissions", "", 405, []),
        (
            "POST",
            "submissions",
            '{"model": 1, "spec": {"generation_params": {"top_k": "3"}}}',
            400,
            ["model", "spec.generation_params.top_k"],
        ),
        ("POST", "submissions", '{"model": "\\ud800"}', 400, ["body"]),
        ("POST", "submissions", "[" * 100_000, 400, ["body"]),
        ("POST", "battles/1:vote", '{"winner": "both", "voter": "me"}', 400, ["winner"]),
    ],
    ids=range(7),
)
def test_an_error_has_its_status_and_names_each_field(http, verb, path, body, code, fields):
    response = http.request(verb, f"/v1/{path}", content=body)
    assert (response.status_code, [fault["field"] for fault in response.json()["error"]["faults"]]) == (code, fields)


def test_the_openapi_document_has_every_rpc_with_its_comment(http):
    paths = http.get("/openapi.json").json()["paths"]
    operations = {operation["operationId"]: operation for path in paths.values() for operation in path.values()}
    methods = DESCRIPTOR.services_by_name["GatewayService"].methods_by_name
    assert operations.keys() == {*methods, "GetTraceOfJob", "GetTraceOfEvaluation"}
    assert operations["CastVote"]["description"].startswith("Votes on a battle")


def test_the_async_client_has_every_method_and_a_cancellation_reaches_the_predictor(home, name):
    def public(kind):
        return {method for method, _ in inspect.getmembers(kind, inspect.isfunction) if not method.startswith("_")}

    async def scenario():
        async with AsyncClient(settings=Settings(home=home.path)) as client:
            replies = await asyncio.gather(*(client.chat(name, HELLO, seed=seed % 2) for seed in range(8)))
            assert len({reply.candidates[0].text for reply in replies}) == 2
            assert [update async for update in client.stream_chat(name, HELLO, seed=0)][-1].result.candidates
            with pytest.raises(NotFound):
                await client.get("nothing_v1")

            await client.profile(name, wait=False)
            cancelled, kept = (asyncio.create_task(client.wait(name, background=True)) for _ in range(2))
            channel = (await client._connected())._channel
            await asyncio.sleep(0.2)
            cancelled.cancel()
            assert (await kept).latencies and (await client._connected())._channel is channel

            address = (await client.status()).deployments[0].address
            long = await client.resubmit(name, {"generation_params": {"max_output_tokens": 1500, "best_of": 1}})
            chats = [asyncio.create_task(client.chat(long.submission_id, HELLO)) for _ in range(100)]
            await asyncio.to_thread(eventually, lambda: load_of(address) > 50)
            for chat in chats:
                chat.cancel()
            await asyncio.gather(*chats, return_exceptions=True)
            await asyncio.to_thread(eventually, lambda: not load_of(address), 3)

    def load_of(address):
        with grpc.insecure_channel(address) as channel:
            return PredictorServiceStub(channel).GetLoad(GetLoadRequest()).requests

    assert public(AsyncClient) == public(Client)
    asyncio.run(scenario())


def test_the_manuals_grpcurl_and_curl_lines_work(home, mesh, name, tiny):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    lines = [
        line for block in blocks for line in block.replace("\\\n", "").splitlines() if re.match("(grp)?curl ", line)
    ]
    variables = {"GRPC": mesh["grpc_address"], "HTTP": mesh["http_url"], "ID": name, "NO_PROXY": "127.0.0.1"}
    variables["PATH"] = f"{Path(program('grpcurl')).parent}:{os.environ['PATH']}"
    assert len(lines) >= 5
    for line in lines:
        assert subprocess.check_output(["sh", "-c", line], env=variables, timeout=120).strip(), line


@pytest.fixture(scope="module")
def stubs(tmp_path_factory):
    folders = [str(Path(program(name)).parent) for name in ("grpcurl", "protoc-gen-go", "protoc-gen-go-grpc", "npm")]
    if not Path(sys.executable).with_name("buf").exists():
        unavailable("the generators come with `make lint`")
    command = [sys.executable, ROOT / "scripts/stubs.py", "--out", out := tmp_path_factory.mktemp("stubs")]
    subprocess.run(command, env=os.environ | {"PATH": ":".join([os.environ["PATH"], *folders])}, check=True)
    return out


def test_the_exported_protos_compile_alone(stubs, tmp_path):
    command = [
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        "-I.",
        f"--python_out={tmp_path}",
        "greenroom/v1/gateway.proto",
    ]
    subprocess.run(command, cwd=stubs / "protos", check=True)
    assert (tmp_path / "greenroom/v1/gateway_pb2.py").exists()


def test_the_go_stubs_compile_against_debians_grpc(stubs, tmp_path):
    if not (packages := Path("/usr/share/gocode")).joinpath("src/google.golang.org/grpc").exists():
        unavailable("Debian's golang-google-grpc-dev is not installed")
    shutil.copytree(stubs / "go", tmp_path / "src/greenroom")
    variables = {"GO111MODULE": "off", "GOPATH": f"{tmp_path}:{packages}", "GOFLAGS": "", "CGO_ENABLED": "0"}
    subprocess.run([program("go"), "build", "greenroom/greenroom/v1"], env=os.environ | variables, check=True)


def test_the_typescript_example_submits_follows_and_votes(stubs, home, mesh, name, tiny):
    command = [program("npm"), "--prefix", ROOT / "examples/typescript", "start", tiny]
    printed = subprocess.check_output(command, env=os.environ | {"GREENROOM_ADDRESS": mesh["grpc_address"]}, text=True)
    assert printed.count("pending -> deployed") == 2 and "voted for tiny_v" in printed
    assert home.json("leaderboard")["num_votes"] == 1


def test_schemathesis_finds_nothing(new_home, tiny, tmp_path):
    """It changes records, so it has a mesh of its method. A request that fits the schema may still be refused."""
    home = new_home(**SETTINGS)
    with home.client() as client:
        name = client.submit(tiny, QUICK).submission_id
        rival = client.resubmit(name, {"generation_params": {"temperature": 0.5}}).submission_id
        client.vote(client.battle(HELLO, among=[name, rival]).name, "left", "ada")
        url = client.status().http_url
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"]
    command += ["--checks=all", "--exclude-checks=positive_data_acceptance", "--generation-deterministic"]
    command += ["--phases=fuzzing", "--max-examples=10", "--suppress-health-check=all", "--no-color"]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | {"NO_PROXY": "127.0.0.1"}
    )
    assert not done.returncode, done.stdout[-20_000:]
    assert_no_traceback(home)
