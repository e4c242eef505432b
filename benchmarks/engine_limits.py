"""Breaks down the CPU time of a best-of-8 request, and compares each part with this machine's roofline."""

import argparse
import collections
import json
import tempfile
import time
from pathlib import Path

import numba
import numpy as np
import torch
from demo_model import DEMO_MODEL
from deployed import INPUT, OUTPUT, REPLIES, TOP_K, fresh_prompt

from greenroom.core.settings import Settings
from greenroom.engine.device import DeviceThread
from greenroom.engine.engine import CHUNK_TOKENS, Engine
from greenroom.engine.loading import load_runner
from greenroom.engine.request import Request, SamplingParams
from greenroom.kernels.cpu import attention, linear_int8
from greenroom.kernels.cpu.vectors import REGISTER, byte_dot, load, store, word_dot
from greenroom.prompts.prompter import Prompter
from greenroom.quantizer.folder import quantize_to_folder
from greenroom.stores.open_source import open_source
from greenroom.v1.submission_pb2 import Spec

ROUNDS, LANES, LOOPS = 7, 8 * REGISTER, 2_000_000


def best_seconds(work) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(5))


def peak(dot, operand, total, per_lane: int) -> float:
    """Measures one instruction's multiply-adds per second, in registers, on all cores."""

    @numba.njit(parallel=True)
    def spin(operands, sums):
        for thread in numba.prange(len(sums)):
            at = (np.int64(thread), 0)
            vector, running = load(operands, at, LANES), load(sums, at, LANES)
            for _ in range(LOOPS):
                running = dot(running, vector, operands[0, 0])
            store(sums, at, running)

    shape = numba.get_num_threads(), LANES
    seconds = best_seconds(lambda: spin(np.ones(shape, operand), np.zeros(shape, total)))
    return shape[0] * LANES * LOOPS * per_lane / seconds


def main(name: str, scratch: Path, device: DeviceThread) -> None:
    settings = Settings(home=scratch, devices="cpu")
    source, folder = open_source(name, "", settings), scratch / "int8"
    quantize_to_folder(source, Spec(profile="int8"), folder, settings, lambda *_: None, measure=False)
    runner = device.run(lambda: load_runner(sorted(folder.glob("*.safetensors")), "cpu", 2**28)).result()
    engine, prompter = Engine(runner, device, 1, CHUNK_TOKENS["cpu"]), Prompter(source)
    spent = collections.Counter()

    def time_calls(module, function: str) -> None:
        def timed(*arguments):
            start, result = time.perf_counter(), original(*arguments)
            spent[bool(request.first_token_time), function] += time.perf_counter() - start
            return result

        original = getattr(module, function)
        setattr(module, function, timed)

    time_calls(linear_int8, "linear")
    time_calls(attention, "attend")
    params = SamplingParams(OUTPUT, REPLIES, top_k=TOP_K, ignore_eos=True)
    for number in range(ROUNDS + 1):
        request = Request(fresh_prompt(prompter), params, prompter.tokenizer)
        engine.submit(request).result()
        spent[False, "all"] += request.first_token_time - request.arrival_time
        spent[True, "all"] += time.monotonic() - request.first_token_time
        if not number:  # the first round compiles the kernels
            spent.clear()

    block = torch.ones(2**27)
    bandwidth = block.nbytes / device.run(lambda: best_seconds(block.sum)).result()
    int8 = device.run(lambda: peak(byte_dot, np.int32, np.int32, 4)).result()
    bf16 = device.run(lambda: peak(word_dot, np.uint32, np.float32, 2)).result()
    print(
        f"reads {bandwidth / 1e9:.0f} GB/s; {int8 / 1e9:.0f} G int8 and {bf16 / 1e9:.0f} G bf16 multiply-adds a second"
    )

    config, model, steps = json.loads(source.read("config.json")), runner.decoder.model, OUTPUT - 1
    width, layers, size = config["hidden_size"], len(model.windows), model.head_dim
    weights = layers * width * (2 * (model.heads + model.kv_heads) * size + 3 * config["intermediate_size"])
    with_head, per_pair = weights + width * config["vocab_size"], 2 * layers * model.heads * size
    keys = steps * (INPUT + REPLIES * steps / 2) * 4 * layers * model.kv_heads * size
    floors = {
        (False, "linear"): INPUT * weights / int8,
        (False, "attend"): INPUT**2 / 2 * per_pair / bf16,
        (True, "linear"): steps * with_head * max(1 / bandwidth, REPLIES / int8),
        (True, "attend"): max(keys / bandwidth, steps * REPLIES * (INPUT + steps / 2) * per_pair / bf16),
    }
    for (is_decode, part), floor in floors.items():
        phase = "decode" if is_decode else "prefill"
        print(f"{phase:8}{part:8}{spent[is_decode, part] / ROUNDS:6.2f} s, floor {floor:.2f} s")
    total = spent[False, "all"] + spent[True, "all"]
    print(f"the rest {(total - sum(spent[key] for key in floors)) / ROUNDS:.2f} s; in all {total / ROUNDS:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEMO_MODEL)
    if not linear_int8.is_supported():
        raise SystemExit("this CPU has no integer dot products, which these limits assume")
    with tempfile.TemporaryDirectory() as home:
        main(parser.parse_args().model, Path(home), DeviceThread())
