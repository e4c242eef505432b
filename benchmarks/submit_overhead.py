"""Compares `greenroom submit` in an empty home with the sum of its unavoidable steps, each timed separately."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from commands import GREENROOM
from demo_model import DEMO_MODEL, download_demo_model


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
    download_demo_model()
    timed("quantize", DEMO_MODEL, str(scratch / "warm"), "--no-receipt")  # lets Numba compile its kernels
    load_seconds(scratch / "warm")
    quantizing, loading = timed("quantize", DEMO_MODEL, str(scratch / "int8"))[0], load_seconds(scratch / "int8")
    try:
        total, printed = timed("submit", DEMO_MODEL)
        record = json.loads(printed)
        again, _ = timed("resubmit", record["submission_id"], "--set", "generation_params.temperature=0.8")
        ls_seconds, help_seconds = timed("ls")[0], timed("--help")[0]
    finally:
        timed("down")
    requests = sum(record["stress_check"]["seconds"])
    print(f"quantizing {quantizing:.1f} s + one load {loading:.1f} s + five requests {requests:.1f} s")
    print(f"submit, with the start of the mesh: {total:.1f} s")
    print(f"{total / (quantizing + loading + requests):.2f} times the sum (limit: 2)")
    print(f"resubmit: {again:.1f} s; ls: {ls_seconds:.2f} s; --help: {help_seconds:.2f} s (limit: 1)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
