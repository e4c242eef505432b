"""OpenAI's and KServe's routes and gRPC streams, through the gateway and on a standalone predictor."""

import json
import socket
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import urlsplit

import grpc
import httpx2
import openai
import pytest
import transformers

from greenroom.v1.generation_pb2 import Candidate
from greenroom.v1.predictor_pb2 import GetLoadRequest, PredictRequest
from greenroom.v1.predictor_pb2_grpc import PredictorServiceStub
from tests.support.mesh import QUICK, QUICK_FLAGS, Home, eventually
from tests.support.models import save_classifier, save_model

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
HELLO = {"memory": "Be brief.", "chat_history": [{"sender": "user", "message": "Hi"}]}
ENDLESS = {"max_tokens": 2000, "n": 64, "ignore_eos": True, "prompt": "Hi"}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("protocols")
    return save_model(root / "served", seed=41), save_classifier(root / "reward", "gpt2")


def clients_for(url, name, address):
    """OpenAI, HTTP and gRPC clients for one model."""
    return SimpleNamespace(
        name=name,
        url=url,
        openai=openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0),
        http=httpx2.Client(base_url=url, timeout=60, trust_env=False),
        predictor=PredictorServiceStub(grpc.insecure_channel(address)),
    )


@pytest.fixture(scope="module")
def gateway(client, folders):
    record = client.submit(folders[0], QUICK | {"reward_model": str(folders[1])})
    assert record.status == record.STATUS_DEPLOYED, record.error
    mesh = client.status()
    yield clients_for(
        mesh.http_url, record.submission_id, next(d.address for d in mesh.deployments if d.name == record.deployment)
    )
    client.teardown(record.submission_id)


@pytest.fixture(scope="module")
def standalone(folders, tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("alone"), max_waiting=2, kv_cache_bytes="1MB")
    flags = ["--model", folders[0], f"--set=reward_model={folders[1]}", *QUICK_FLAGS]
    with home.spawn("serve", "predictor", *flags) as predictor:
        try:
            *_, url, _, _, address = predictor.stdout.readline().split()
            yield clients_for(url, "served", address)
        finally:
            predictor.terminate()
    assert predictor.returncode == 0


@pytest.fixture(params=["gateway", "standalone"])
def served(request):
    return request.getfixturevalue(request.param)


def requests_at(served):
    return served.predictor.GetLoad(GetLoadRequest()).requests


def test_chat_gives_n_plain_samples_and_streams_the_same(served):
    ask = {"model": served.name, "messages": MESSAGES, "n": 3, "seed": 5, "max_completion_tokens": 20}
    ask |= {"extra_body": {"ignore_eos": True, "a_key_of_another_server": 1}}
    whole = served.openai.chat.completions.create(**ask)
    *chunks, last = served.openai.chat.completions.create(**ask, stream=True, stream_options={"include_usage": True})

    texts = [choice.message.content for choice in whole.choices]
    assert len(set(texts)) == 3 and {choice.finish_reason for choice in whole.choices} == {"length"}
    for index, text in enumerate(texts):
        parts = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
        assert "".join(choice.delta.content for choice in parts) == text and len(parts) > 2
        assert (parts[0].delta.role, parts[-1].finish_reason, parts[-2].finish_reason) == ("assistant", "length", None)
    assert last.choices == [] and last.usage.completion_tokens == whole.usage.completion_tokens == 60
    assert last.usage.prompt_tokens_details.cached_tokens == last.usage.prompt_tokens - 1
    assert served.name in [model.id for model in served.openai.models.list()]


def test_best_of_and_predict_rerank_by_the_reward_model(served):
    body = {"instances": [HELLO, "Once upon"], "seed": 3, "generation_params": {"best_of": 6}}
    reply, continued = served.http.post(f"/v1/models/{served.name}:predict", json=body).json()["predictions"]
    ranked = [candidate["text"] for candidate in sorted(reply["candidates"], key=lambda c: -c["reward"])]
    assert len(ranked) == 6 and reply["model_output"] == ranked[0] and continued["model_input"] == "Once upon"
    assert not all(1 <= candidate["reward"] <= 3 for candidate in reply["candidates"])  # as likelihoods would be

    ask = {"model": served.name, "messages": MESSAGES, "seed": 3, "n": 2, "extra_body": {"best_of": 6}}
    assert [choice.message.content for choice in served.openai.chat.completions.create(**ask).choices] == ranked[:2]
    streamed = served.openai.chat.completions.create(**ask, stream=True)
    assert [chunk.choices[0].delta.content for chunk in streamed] == ranked[:2]
    assert served.http.get(f"/v1/models/{served.name}").json()["ready"] is True
    assert served.name in served.http.get("/openai/v1/models").json()["models"]


def test_completions_take_text_tokens_and_lists_and_stop_where_asked(served):
    def complete(**ask):
        return served.openai.completions.create(model=served.name, temperature=0, max_tokens=30, **ask)

    [free] = complete(prompt="Come in").choices
    stop = free.text[4:7]
    [cut] = complete(prompt="Come in", stop=stop).choices
    assert (cut.text, cut.finish_reason) == (free.text[: free.text.index(stop)], "stop")
    assert "".join(chunk.choices[0].text for chunk in complete(prompt="Come in", stop=[stop], stream=True)) == cut.text
    several = complete(prompt=["Come in", "Go"], n=2).choices
    assert [choice.index for choice in several] == [0, 1, 2, 3] and several[1].text == free.text != several[2].text
    assert complete(prompt=[5, 6, 7]).usage.prompt_tokens == 3


@pytest.mark.parametrize(
    ("changes", "code", "cause"),
    [
        ({"model": "nothing_v1"}, 404, "nothing_v1"),
        ({"temperature": -1}, 400, "temperature"),
        ({"n": 65, "stream": True}, 400, "n or best_of: 65 is over the ceiling"),
        ({"n": 3, "best_of": 2}, 400, "at least n"),
        ({"prompt": [400]}, 400, "token 400"),
        ({"prompt": ""}, 400, "is empty"),
        ({"prompt": [5] * 4090, "max_tokens": 7}, 400, "context window of 4096"),
        ({"prompt": "\ud800"}, 400, "JSON"),
        ({"logprobs": 0}, 400, "logprobs: is not supported"),
        ({"prompt": "x" * 2**24}, 413, "16 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_its_status_and_cause(served, changes, code, cause):
    body = json.dumps({"model": served.name, "prompt": "Hi"} | changes)
    answer = served.http.post("/v1/completions", content=body)
    assert answer.status_code == code and cause in answer.json()["error"]["message"]


def ask(served, messages=MESSAGES, **keys):
    return served.http.post("/v1/chat/completions", json={"model": served.name, "messages": messages} | keys).json()


def texts_of(answer):
    return [choice["message"]["content"] for choice in answer["choices"]]


@pytest.mark.parametrize(
    "options",
    [{}, {"add_generation_prompt": False}, {"add_generation_prompt": False, "continue_final_message": True}],
    ids=["opened", "closed", "continued"],
)
def test_a_chat_is_served_whole_and_in_its_order_as_transformers_would(served, folders, options):
    turns = [("system", "Be brief. " * 200), ("user", "Hi " * 300), ("system", "Now rhyme."), ("assistant", "Come")]
    messages = [{"role": role, "content": content} for role, content in turns]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folders[0])
    expected = tokenizer.apply_chat_template(messages, **{"add_generation_prompt": True} | options)["input_ids"]
    greedy = {"temperature": 0, "ignore_eos": True, "max_tokens": 8}
    answer = ask(served, messages, **options, **greedy)
    raw = served.http.post("/v1/completions", json={"model": served.name, "prompt": expected} | greedy).json()
    assert answer["usage"]["prompt_tokens"] == len(expected) > 2000
    assert texts_of(answer)[0].strip() == raw["choices"][0]["text"].strip()


@pytest.mark.parametrize(("words", "stream"), [(5000, False), (5000, True), (10**6, False)])
def test_a_chat_past_the_models_context_is_refused_as_openai_does(served, words, stream):
    messages = [{"role": "user", "content": "Hi " * words}]
    with pytest.raises(openai.BadRequestError) as refusal:
        served.openai.chat.completions.create(model=served.name, messages=messages, stream=stream)
    assert refusal.value.code == "context_length_exceeded"


def test_the_seed_of_minus_one_is_any_seed(served):
    first, second = (texts_of(ask(served, seed=-1, n=4, ignore_eos=True)) for _ in range(2))
    assert first != second


def test_the_repetition_penalty_and_min_tokens_change_the_answer(served):
    greedy = {"temperature": 0, "max_tokens": 30, "ignore_eos": True}
    [free] = texts_of(ask(served, **greedy))
    assert texts_of(ask(served, **greedy, repetition_penalty=0.2)) != [free]
    assert ask(served, **greedy | {"max_tokens": None, "n_predict": 3})["usage"]["completion_tokens"] == 3
    stop = next(character for character in free if character.isalnum())
    early, late = (ask(served, **greedy, stop=stop, min_tokens=least)["usage"] for least in (0, 25))
    assert early["completion_tokens"] < 25 <= late["completion_tokens"]


def test_a_key_that_would_change_the_answer_is_refused_unless_it_asks_for_nothing(served):
    assert ask(served, typical_p=1, mirostat_mode=0, tools=[], logit_bias={}, user="me")["choices"]
    for key, value in {"guided_choice": ["a"], "typical_p": 0.9, "dry_multiplier": 0.8, "stop_token_ids": [5]}.items():
        assert ask(served, **{key: value})["error"]["param"] == key


def test_a_chat_that_is_fitted_to_the_window_says_what_was_dropped(client, gateway):
    assert not client.chat(gateway.name, HELLO).HasField("dropped")
    history = [{"sender": "user", "message": "Come in. " * 500}, *HELLO["chat_history"]]
    reply = client.chat(gateway.name, {"memory": "x" * 1000, "chat_history": history})
    assert (reply.dropped.turns, reply.dropped.history_characters) == (1, 4500)
    assert reply.dropped.memory_characters == 1000 - reply.model_input.count("x")


def test_a_bad_instance_is_named(gateway):
    answer = gateway.http.post(f"/v1/models/{gateway.name}:predict", json={"instances": [HELLO, {"memroy": "x"}]})
    assert answer.status_code == 400 and "instances[1].memroy" in answer.json()["error"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_cancels_the_request(served, stream):
    body, place = json.dumps({"model": served.name, "stream": stream, **ENDLESS}), urlsplit(served.url)
    with socket.create_connection((place.hostname, place.port)) as connection:
        head = f"POST /v1/completions HTTP/1.1\r\nhost: {place.netloc}\r\ncontent-length: {len(body)}"
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        eventually(lambda: requests_at(served))
    eventually(lambda: not requests_at(served), seconds=3)


def test_a_full_queue_refuses_and_a_deadline_frees_a_place(standalone):
    params = {"max_output_tokens": 2000, "best_of": 64, "stopping_words": []}
    endless = PredictRequest(text="Hi", ignore_eos=True, generation_params=params)
    calls = [standalone.predictor.Predict.future(endless, timeout=3)]
    eventually(lambda: requests_at(standalone))
    calls += [standalone.predictor.Predict.future(endless, timeout=3) for _ in range(4)]
    eventually(lambda: sum(call.done() for call in calls) >= 2)
    with pytest.raises(openai.RateLimitError):
        standalone.openai.completions.create(model=standalone.name, prompt="Hi", stream=True)
    assert {call.exception().code().name for call in calls} == {"RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"}
    eventually(lambda: not requests_at(standalone), seconds=3)
    assert standalone.openai.completions.create(model=standalone.name, prompt="Hi").choices


def test_a_grpc_stream_adds_up_to_the_reply(client, gateway):
    *updates, last = client.stream_chat(gateway.name, HELLO, seed=1)
    pieces = [piece for update in updates for piece in update.pieces]
    assert last.result.candidates == client.chat(gateway.name, HELLO, seed=1).candidates
    for index, candidate in enumerate(last.result.candidates):
        parts = [piece for piece in pieces if piece.index == index]
        assert Candidate(
            text="".join(piece.text for piece in parts), finish_reason=parts[-1].finish_reason
        ) == Candidate(text=candidate.text, finish_reason=candidate.finish_reason)


@pytest.mark.slow
def test_guidellm_measures_without_an_error(gateway, folders, tmp_path):
    flags = {
        "backend": f"kind=openai_http,target={gateway.url},model={gateway.name}",
        "tokenizer": f"kind=huggingface_auto,model={folders[0]}",
        "data": "kind=synthetic_text,prompt_tokens=32,output_tokens=12",
        "profile": "kind=concurrent,streams=2",
        "constraint": "kind=max_requests,count=6",
        "output": f"kind=json,path={tmp_path / 'report.json'}",
    }
    command = [sys.executable, "-m", "guidellm", "run", *(f"--{name}={value}" for name, value in flags.items())]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    [run] = json.loads((tmp_path / "report.json").read_text())["benchmarks"]
    assert [request["output_tokens"] for request in run["requests"]["successful"]] == [12] * 6
    assert not run["requests"]["errored"]
