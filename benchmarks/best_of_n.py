"""Times best-of-8 with 1,024 tokens in and exactly 64 out, through Greenroom's gateway and on its peers.

All run on the same cores, in alternating rounds, with a fresh prompt for each request. OpenVINO and llama.cpp run in
their own environments, and only if their flags are given. Each peer runs with several settings; the fastest counts.
llama.cpp must be built for this CPU.
"""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
from demo_model import DEMO_MODEL
from deployed import OUTPUT, REPLIES, TOP_K, deployed, fresh_prompt

from greenroom.core.settings import Settings
from greenroom.prompts.prompter import Prompter
from greenroom.stores.open_source import open_source

CLIENTS, REQUESTS_PER_CLIENT = 4, 2
OPENVINO = [
    {"KV_CACHE_PRECISION": "bf16"},
    {"KV_CACHE_PRECISION": "bf16", "max_num_batched_tokens": 1100},
    {"KV_CACHE_PRECISION": "f16", "INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 64},
]
LLAMA = ["-fa on -kvu", "-fa on", "-fa off -kvu"]
TARGETS = [("OpenVINO", 1, 1.5), ("OpenVINO", CLIENTS, 1.5), ("llama-server", 1, 3), ("transformers", 1, 10)]
Generate = Callable[[list[int]], None]


def over_http(url: str, **more: object) -> Generate:
    def generate(prompt: list[int]) -> None:
        body = {"prompt": prompt, "n": REPLIES, "max_tokens": OUTPUT, "top_k": TOP_K, "ignore_eos": True}
        answer = client.post("/v1/completions", json=body | more).raise_for_status().json()
        assert answer["usage"]["completion_tokens"] in (REPLIES * OUTPUT, OUTPUT)  # llama-server counts one reply

    client = httpx2.Client(base_url=url, timeout=None, trust_env=False)
    return generate


def start_server(stack: contextlib.ExitStack, *command: object) -> Generate:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [str(argument).replace("{port}", str(port)) for argument in command]
    server = stack.enter_context(subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
    stack.callback(server.kill)
    while server.poll() is None:
        with contextlib.suppress(httpx2.TransportError):
            if httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success:
                return over_http(f"http://127.0.0.1:{port}", temperature=1, top_p=1, min_p=0)
        time.sleep(0.2)
    raise SystemExit(f"{arguments} did not start")


def with_transformers(name: str, dtype: str) -> Generate:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    options = {"do_sample": True, "top_k": TOP_K, "min_new_tokens": OUTPUT, "max_new_tokens": OUTPUT}
    return lambda prompt: model.generate(torch.tensor([prompt]), num_return_sequences=REPLIES, **options)


def peers(options: argparse.Namespace, stack: contextlib.ExitStack) -> dict[str, Generate]:
    found = {f"transformers {dtype}": with_transformers(options.model, dtype) for dtype in options.transformers}
    script = Path(__file__).parent / "peers" / "with_openvino.py"
    for model in filter(None, (options.openvino_model, options.gguf) if options.openvino else ()):
        for settings in OPENVINO if model == options.openvino_model else OPENVINO[:1]:
            label = f"OpenVINO {Path(model).name} {' '.join(map(str, settings.values()))}"
            found[label] = start_server(stack, options.openvino, script, model, "{port}", json.dumps(settings))
    for flags in LLAMA if options.llama_server else ():
        common = ["-m", options.gguf, "--port", "{port}", "-np", REPLIES, "-c", 10240, "-t", os.cpu_count()]
        found[f"llama-server {flags}"] = start_server(
            stack, options.llama_server, *common, "--cache-ram", 0, *flags.split()
        )
    return found


def seconds_per_request(generate: Generate, clients: int, prompter: Prompter) -> float:
    prompts = [fresh_prompt(prompter) for _ in range(clients * REQUESTS_PER_CLIENT if clients > 1 else 1)]
    with ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        list(pool.map(generate, prompts))
        return (time.perf_counter() - start) / len(prompts)


def main(options: argparse.Namespace) -> None:
    with deployed(options.model) as (client, record), contextlib.ExitStack() as stack:
        prompter = Prompter(open_source(options.model, "", Settings()))
        ours = over_http(client.status().http_url, model=record.submission_id, n=1, best_of=REPLIES)
        contenders = {"Greenroom": ours} | peers(options, stack)
        times = {(label, 1): [] for label in contenders}
        times |= {(label, CLIENTS): [] for label in contenders if label.startswith(("Greenroom", "OpenVINO"))}
        for generate in contenders.values():
            generate(fresh_prompt(prompter)[:300])
        for _ in range(options.rounds):
            for (label, clients), seconds in times.items():
                seconds.append(seconds_per_request(contenders[label], clients, prompter))

    medians = {key: statistics.median(seconds) for key, seconds in times.items()}
    print(f"{options.model}; seconds a request, the median of {options.rounds}; served KL {record.receipt.kl:.4f}")
    for (label, clients), seconds in times.items():
        print(f"{label:40}{clients} at a time{medians[label, clients]:7.2f} ({min(seconds):.2f} to {max(seconds):.2f})")
    for peer, clients, target in TARGETS:
        if theirs := [median for (label, n), median in medians.items() if label.startswith(peer) and n == clients]:
            print(f"{peer}, {clients} at a time: {min(theirs) / medians['Greenroom', clients]:.2f} (target: {target})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEMO_MODEL)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--transformers", nargs="*", default=["float32", "bfloat16"], metavar="DTYPE")
    parser.add_argument("--gguf", help="the model at Q8_0")
    parser.add_argument("--llama-server", metavar="PROGRAM")
    parser.add_argument("--openvino", metavar="PYTHON", help="of an environment with openvino-genai")
    parser.add_argument("--openvino-model", help="from `optimum-cli export openvino --weight-format int8 --sym`")
    main(parser.parse_args())
