"""Measures time to first token with the prefix cache, the gateway's overhead, and stability under a mixed load."""

import argparse
import asyncio
import collections
import random
import statistics
import time

import grpc
import httpx2
import psutil
from demo_model import DEMO_MODEL
from deployed import deployed

from greenroom.client import Client
from greenroom.core.settings import Settings
from greenroom.gateway.submissions.generation_settings import predict_request
from greenroom.prompts.prompter import Prompter
from greenroom.stores.open_source import open_source
from greenroom.stress_checker.conversations import unseen_conversation
from greenroom.v1.gateway_pb2 import ChatRequest
from greenroom.v1.gateway_pb2_grpc import GatewayServiceStub
from greenroom.v1.generation_pb2 import Conversation
from greenroom.v1.predictor_pb2_grpc import PredictorServiceStub
from greenroom.v1.submission_pb2 import Submission

CLIENTS = 6


def next_turn(client: Client, record: Submission, prompter: Prompter, rounds: int = 9) -> None:
    """Times the first streamed token of a new conversation and of its next turn, at the client."""

    def first_token(conversation: Conversation) -> tuple[float, object]:
        start, updates = time.perf_counter(), client.stream_chat(record.submission_id, conversation)
        next(updates)
        return time.perf_counter() - start, [*updates][-1].result

    rows = []
    for _ in range(rounds):
        conversation = unseen_conversation(1024)
        while len(prompter.prompt(conversation, None, 4096).token_ids) > 920:  # leaves room for two turns
            del conversation.chat_history[:2]
        cold, reply = first_token(conversation)
        conversation.chat_history.add(sender="bot", message=reply.model_output)
        conversation.chat_history.add(sender="user", message="I see. And what happened after that?")
        warm, reply = first_token(conversation)
        rows.append((cold, warm, reply.input_tokens, reply.input_tokens - reply.cached_tokens))
    cold, warm, tokens, new = map(statistics.median, zip(*rows, strict=True))
    print(f"first token: cold {cold:.3f} s; next turn {warm:.3f} s, with {new} of {tokens} tokens new", end="; ")
    print(f"ratio {warm / cold:.2f} (target: 0.2)")


def gateway_overhead(client: Client, record: Submission, rounds: int = 200) -> None:
    """Sends a cached conversation for one token, alternately through the gateway and straight to the predictor."""
    changes = {"generation_params": {"best_of": 1, "max_output_tokens": 1}}
    record = client.resubmit(record.submission_id, changes)
    conversation, mesh, direct = unseen_conversation(600), client.status(), predict_request(record)
    predictor = PredictorServiceStub(grpc.insecure_channel(mesh.deployments[0].address))
    direct.conversation.CopyFrom(conversation)
    turns = [("user" if turn.sender == "user" else "assistant", turn.message) for turn in conversation.chat_history]
    system = ("system", f"{conversation.memory}\n\n{conversation.prompt}")
    body = {"model": record.submission_id, "messages": [{"role": r, "content": c} for r, c in (system, *turns)]}
    same = predict_request(record)
    same.conversation.CopyFrom(Conversation(memory=system[1], chat_history=conversation.chat_history))
    with httpx2.Client(base_url=mesh.http_url, trust_env=False) as http:
        pairs = {
            "gRPC": (lambda: client.chat(record.submission_id, conversation), direct),
            "HTTP": (lambda: http.post("/v1/chat/completions", json=body).raise_for_status(), same),
        }
        for name, (through_gateway, request) in pairs.items():
            added = [timed(through_gateway) - timed(predictor.Predict, request) for _ in range(rounds)]
            print(f"the gateway adds {statistics.median(added) * 1000:.1f} ms over {name} (target: under 5)")


def timed(call, *arguments) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


async def mixed_load(client: Client, record: Submission, requests: int) -> None:
    mesh, rng, outcomes = client.status(), random.Random(0), collections.Counter()
    processes = {"predictor": psutil.Process(mesh.deployments[0].pid), "gateway": psutil.Process(mesh.pid)}
    stub = GatewayServiceStub(grpc.aio.insecure_channel(mesh.grpc_address))
    http = httpx2.AsyncClient(base_url=mesh.http_url, timeout=None, trust_env=False)
    known = [unseen_conversation(rng.randint(20, 500)) for _ in range(12)]

    async def send() -> None:
        conversation = rng.choice(known) if rng.random() < 0.7 else unseen_conversation(rng.randint(20, 300))
        if (kind := rng.random()) < 0.04:
            await stub.Chat(ChatRequest(name=record.name, conversation=conversation))
        elif kind < 0.08:
            call = stub.StreamChat(ChatRequest(name=record.name, conversation=conversation))
            try:
                assert [update async for update in call][-1].result.candidates
            finally:
                call.cancel()
        else:
            messages = [{"role": "user", "content": turn.message} for turn in conversation.chat_history]
            body = {"model": record.submission_id, "messages": messages, "max_tokens": rng.randint(1, 16)}
            body |= {rng.choice(["n", "best_of"]): rng.randint(1, 8), "stream": rng.random() < 0.5}
            answer = (await http.post("/v1/chat/completions", json=body)).raise_for_status()
            assert answer.text.endswith("[DONE]\n\n" if body["stream"] else "}")

    async def one_client() -> None:
        for number in numbers:
            try:
                await asyncio.wait_for(send(), rng.uniform(0, 0.5) if rng.random() < 0.25 else None)
                outcomes["answered"] += 1
            except TimeoutError:
                outcomes["cancelled"] += 1
            except Exception as error:
                outcomes[f"FAILED: {error!r}"] += 1
            if (number + 1) % (requests // 5) == 0:
                print(f"{number + 1:5}:", *(f"{n} {p.memory_info().rss / 1e6:.0f} MB" for n, p in processes.items()))

    numbers = iter(range(requests))
    await asyncio.gather(*(one_client() for _ in range(CLIENTS)))
    print(dict(outcomes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEMO_MODEL)
    parser.add_argument("--requests", type=int, default=1000)
    options = parser.parse_args()
    with deployed(options.model) as (connected, submission):
        next_turn(connected, submission, Prompter(open_source(options.model, "", Settings())))
        gateway_overhead(connected, submission)
        asyncio.run(mixed_load(connected, submission, options.requests))
