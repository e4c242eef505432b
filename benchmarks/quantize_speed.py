"""Times the whole `greenroom quantize --no-receipt` command and its peers on a generated checkpoint of 2.3 GB.

Each peer runs in its own environment, and only if its flag is given. llama.cpp must be built for this CPU, and its
converter's time is not counted. All inputs are in the page cache, and the contenders take turns in each round.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from commands import GREENROOM
from demo_model import DEMO_MODEL
from generated import SMALL, generate
from huggingface_hub import hf_hub_download

PTQ = """
import sys
from llmcompressor import model_free_ptq
ignore = ["lm_head", "model.embed_tokens"]
model_free_ptq(sys.argv[1], sys.argv[2], scheme="W8A16", ignore=ignore, max_workers=int(sys.argv[3]), device="cpu")
"""
RATIOS = [("int8", "llama-quantize Q8_0", 2), ("int8", "llm-compressor W8A16", 8), ("int4", "llama-quantize Q4_K_S", 3)]


def run(command: list, out: Path) -> tuple[float, int]:
    """Returns the command's seconds and peak resident memory. It samples more often than `commands.run`."""
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    os.sync()
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log, psutil.Popen(list(map(str, command)), stdout=log, stderr=log) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        log.seek(0)
        assert process.returncode == 0, log.read().decode()[-2000:]
    return time.perf_counter() - start, peak


def quantize_command(model: Path, out: Path, profile: str) -> list:
    return [*GREENROOM, "quantize", model, out, "--profile", profile, "--no-receipt"]


def main(options: argparse.Namespace, scratch: Path) -> None:
    model, out, cores = generate(scratch / "model", SMALL), scratch / "out", os.cpu_count()
    commands = {profile: quantize_command(model, out, profile) for profile in ("int8", "fp8", "int4")}
    if options.llama_quantize:
        for name in ("tokenizer.json", "tokenizer_config.json"):  # the converter requires a tokenizer
            shutil.copy(hf_hub_download(DEMO_MODEL, name), model)
        convert = [sys.executable, options.llama_convert, model, "--outtype", "bf16", "--outfile", scratch / "gguf"]
        subprocess.run(convert, check=True, stderr=subprocess.DEVNULL)
        for kind in ("Q8_0", "Q4_K_S"):
            commands[f"llama-quantize {kind}"] = [options.llama_quantize, scratch / "gguf", out / "gguf", kind, cores]
    if options.llm_compressor:
        commands["llm-compressor W8A16"] = [options.llm_compressor, "-c", PTQ, model, out, cores]

    shallow = generate(scratch / "shallow", SMALL | {"num_hidden_layers": 1})
    for profile in ("int8", "int4"):  # also lets Numba compile, which it does once after an install
        run(quantize_command(shallow, out, profile), out)
        print(
            f"{profile} with one layer: {run(quantize_command(shallow, out, profile), out)[1] / 1e6:.0f} MB at the peak"
        )
    rounds = [{label: run(command, out) for label, command in commands.items()} for _ in range(options.rounds)]
    medians = {label: statistics.median(each[label][0] for each in rounds) for label in commands}
    for label, median in medians.items():
        times, peak = ", ".join(f"{each[label][0]:.1f}" for each in rounds), max(each[label][1] for each in rounds)
        print(f"{label:24}{median:6.1f} s ({times}), {peak / 1e6:.0f} MB at the peak")
    for profile, peer, target in RATIOS:
        if peer in medians:
            print(f"{profile} is {medians[peer] / medians[profile]:.1f} times faster than {peer} (target: {target})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-quantize", help="the program")
    parser.add_argument("--llama-convert", help="llama.cpp's convert_hf_to_gguf.py")
    parser.add_argument("--llm-compressor", help="the Python of an environment that has it")
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
