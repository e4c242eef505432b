"""Times the quantizer's pipeline on a GPU, with a checkpoint shaped like Mistral-Small-24B in shared memory.

It needs 48 GB there for the source and 26 GB for a result, and uses fewer layers if there is less.
"""

import argparse
import contextlib
import hashlib
import json
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import torch
from generated import MISTRAL_24B, generate

from greenroom.formats.profiles import PROFILES
from greenroom.formats.tensor_reader import TensorReader
from greenroom.formats.tensors import read_header
from greenroom.quantizer.shards import Converter, shard_chunks

LAYER_BYTES, OTHER_BYTES = 1.7e9, 5.5e9  # source and result together


def seconds(folder: Path, profile: str, device: str) -> float:
    """Reads, converts, hashes and writes as `greenroom quantize` does, without its settings and journal."""

    def read(name: str, offset: int, length: int) -> bytes:
        with (folder / name).open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def write(path: Path) -> None:
        digest, tensors = hashlib.sha256(), read_header(path.name, path.stat().st_size, read)
        with path.with_suffix(".out").open("wb") as file:
            for chunk in shard_chunks(tensors, PROFILES[profile], converter, blocks, lambda _: None):
                digest.update(chunk)
                file.write(chunk)

    start, threads = time.perf_counter(), os.cpu_count() or 1
    checkpoint = SimpleNamespace(source=SimpleNamespace(fetch=lambda name, _: folder / name), deltas={})
    with contextlib.closing(TensorReader(checkpoint, print)) as reader, ThreadPoolExecutor(threads) as blocks:
        converter = Converter(reader, PROFILES[profile], device)
        with ThreadPoolExecutor(min(threads, 8)) as writers:
            list(writers.map(write, sorted(folder.glob("*.safetensors"))))
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu only checks that the script works")
    parser.add_argument("--sizes", type=json.loads, default={}, help="changes to the shapes, as JSON")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.exit(0, "No GPU, so the 24B checkpoint is not measured.\n")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        layers = max(1, min(40, int((shutil.disk_usage(name).free - OTHER_BYTES) / LAYER_BYTES)))
        sizes = MISTRAL_24B | {"num_hidden_layers": layers} | options.sizes
        model = generate(Path(name) / "model", sizes, options.device)
        for profile, target in (("int8", 15), ("fp8", 15), ("int4", 30)):
            took = seconds(model, profile, options.device)
            print(f"{profile}, {sizes['num_hidden_layers']} of 40 layers: {took:.1f} s (target for 40: {target})")
