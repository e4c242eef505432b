"""Measures the latency curve of random weights shaped like Mistral-Small-24B, and that of `transformers` in bf16.

2,048 tokens in, exactly 64 out, best-of-8. The figures published for an L40S are 0.58 and 0.84 replies a second.
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import torch
import transformers
from generated import MISTRAL_24B, config_of, shards_of

from greenroom.engine.architecture import parse_architecture
from greenroom.engine.decoder import Decoder
from greenroom.engine.device import DeviceThread
from greenroom.engine.engine import CHUNK_TOKENS, Engine
from greenroom.engine.request import Request, SamplingParams
from greenroom.engine.runner import PagedRunner
from greenroom.engine.weights import Weights
from greenroom.kernels import reference
from greenroom.kernels.scheme import FP8, Scheme

INPUT, OUTPUT, REPLIES, TOP_K, BUDGET, EACH = 2048, 64, 8, 80, 3.7, 3
TINY = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 1000}
NO_TEXT = SimpleNamespace(control_ids={}, end_ids=set(), decode=lambda *_: "")


def random_fp8(sizes: dict[str, int], device: str) -> Weights:
    tensors = {}
    for name, shape in (item for shard in shards_of(sizes) for item in shard.items()):
        tensors[f"{name}.weight"] = weight = (torch.randn(shape, device=device) * 0.02).bfloat16()
        if name.endswith("_proj"):
            codes, tensors[f"{name}.weight_scale"] = reference.quantize(weight, Scheme(FP8))
            tensors[f"{name}.weight"] = codes.cpu()  # otherwise the GPU would hold them twice while they are fused
    return Weights(tensors, tensors.__getitem__, torch.device(device))


def mean_latency(send: Callable[[list[int]], object], clients: int, vocabulary: int) -> float:
    def timed(_: int) -> float:
        prompt, start = random.choices(range(vocabulary), k=INPUT), time.perf_counter()
        send(prompt)
        return time.perf_counter() - start

    with ThreadPoolExecutor(clients) as pool:  # the last round only keeps the load up, and is not counted
        return statistics.fmean(list(pool.map(timed, range(clients * (EACH + 1))))[: clients * EACH])


def curve(label: str, send: Callable[[list[int]], object], sizes: dict[str, int], max_clients: int) -> None:
    send([1] * INPUT)
    means: list[float] = []
    while len(means) < max_clients and max(means, default=0) < BUDGET:
        means.append(mean_latency(send, len(means) + 1, sizes["vocab_size"]))
        print(f"{label}: {len(means)} at a time, mean {means[-1]:.2f} s", flush=True)
    crosses = means[0] < BUDGET <= means[-1]
    figure = f"{np.interp(BUDGET, means[-2:], [len(means) - 1, len(means)]) / BUDGET:.2f}" if crosses else "none"
    print(f"{label}: throughput at {BUDGET} s: {figure}")


def measure_greenroom(sizes: dict[str, int], device: str, max_clients: int) -> None:
    thread, model = DeviceThread(), parse_architecture(config_of(sizes))
    cache_bytes = torch.cuda.mem_get_info()[1] // 8 if device == "cuda" else 2**28
    runner = thread.run(lambda: PagedRunner(Decoder(model, random_fp8(sizes, device)), cache_bytes)).result()
    engine, sampling = Engine(runner, thread, 256, CHUNK_TOKENS[device]), SamplingParams(OUTPUT, REPLIES, top_k=TOP_K)
    curve(
        "Greenroom fp8", lambda prompt: engine.submit(Request(prompt, sampling, NO_TEXT)).result(), sizes, max_clients
    )
    thread.close()


def measure_transformers(sizes: dict[str, int], device: str, max_clients: int) -> None:
    with torch.device(device):
        config = transformers.AutoConfig.for_model(**config_of(sizes))
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    options = {"do_sample": True, "top_k": TOP_K, "min_new_tokens": OUTPUT, "max_new_tokens": OUTPUT}

    def generate(prompt: list[int]) -> object:
        return model.generate(torch.tensor([prompt], device=device), num_return_sequences=REPLIES, **options).cpu()

    with ThreadPoolExecutor(1) as one_at_a_time:
        curve("transformers", lambda prompt: one_at_a_time.submit(generate, prompt).result(), sizes, max_clients)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny-on-cpu", action="store_true", help="only to see that this script works")
    if parser.parse_args().tiny_on_cpu:
        measure_greenroom(TINY, "cpu", 2)
        measure_transformers(TINY, "cpu", 1)
    elif not torch.cuda.is_available() or torch.cuda.mem_get_info()[1] < 40e9:
        print("no GPU with 40 GB: the 24B curve is not measured")
    else:
        print(torch.cuda.get_device_name())
        measure_greenroom(MISTRAL_24B, "cuda", 24)
        torch.cuda.empty_cache()
        try:
            measure_transformers(MISTRAL_24B, "cuda", 24)
        except torch.OutOfMemoryError:
            print("transformers: out of memory; its bf16 weights take 47 GB")
