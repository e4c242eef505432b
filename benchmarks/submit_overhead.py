"""`greenroom submit` in an empty home, beside the work that it cannot avoid, each part measured on its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GREENROOM = [sys.executable, "-m", "greenroom.cli"]


def timed(*arguments: str) -> tuple[float, bytes]:
    start = time.perf_counter()
    done = subprocess.run([*GREENROOM, *arguments, "--json"], check=True, capture_output=True)
    return time.perf_counter() - start, done.stdout


def load_seconds(folder: Path) -> float:
    start = time.perf_counter()
    with subprocess.Popen([*GREENROOM, "serve", "predictor", "--model", folder], stdout=subprocess.PIPE) as predictor:
        assert predictor.stdout and predictor.stdout.readline()
        seconds = time.perf_counter() - start
        predictor.terminate()
    return seconds


def main(scratch: Path) -> None:
    os.environ["GREENROOM_HOME"] = str(scratch / "home")
    snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    timed("quantize", MODEL, str(scratch / "warm"), "--no-receipt")  # Numba compiles each kernel once after an install
    load_seconds(scratch / "warm")
    quantizing, loading = timed("quantize", MODEL, str(scratch / "int8"))[0], load_seconds(scratch / "int8")
    try:
        total, printed = timed("submit", MODEL)
        record = json.loads(printed)
        again, _ = timed("resubmit", record["submission_id"], "--set", "generation_params.temperature=0.8")
        listing, helping = timed("ls")[0], timed("--help")[0]
    finally:
        timed("down")
    requests = sum(record["stress_check"]["seconds"])
    print(f"quantizing {quantizing:.1f} s + one load {loading:.1f} s + five requests {requests:.1f} s")
    print(f"submit, with the start of the mesh: {total:.1f} s")
    print(f"{total / (quantizing + loading + requests):.2f} times the sum (limit: 2)")
    print(f"resubmit: {again:.1f} s; ls: {listing:.2f} s; --help: {helping:.2f} s (limit: 1)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
