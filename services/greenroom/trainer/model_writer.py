"""Writes a model in Hugging Face's format, without holding more than a few tensors in memory."""

import json
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from greenroom.core.progress import Report
from greenroom.formats.checkpoint import CONFIG, INDEX, Checkpoint, shard_index, split_into_shards
from greenroom.formats.classifier import legacy_tokenizer_files
from greenroom.formats.families import Json
from greenroom.formats.tensors import ITEM_BYTES, Tensor, header

DTYPE_NAMES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}
THREADS = 2


def write_model(
    folder: Path,
    like: Checkpoint,
    config: Json,
    tensors: list[Tensor],
    make: Callable[[Tensor], NDArray[Any]],
    shard_bytes: int,
    report: Report,
) -> None:
    """Also copies the tokenizer of `like`. `make` returns a tensor's data, and is called from several threads."""
    folder.mkdir(parents=True, exist_ok=True)
    shards, positions = split_into_shards(tensors, lambda tensor: tensor.size, shard_bytes), []
    for name, shard in shards.items():
        shard.sort(key=lambda tensor: -ITEM_BYTES[tensor.dtype])  # widest first, so that each is aligned
        offset = (folder / name).write_bytes(header(shard))
        for tensor in shard:
            positions.append((tensor, folder / name, offset))
            offset += tensor.size

    def write(position: tuple[Tensor, Path, int]) -> None:
        tensor, path, offset = position
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(make(tensor).data)

    with ThreadPoolExecutor(THREADS) as pool:
        for done, _ in enumerate(pool.map(write, positions), 1):
            report("writing the weights", done, len(positions))
    if len(shards) > 1:
        (folder / INDEX).write_text(json.dumps(shard_index(shards), indent=2))
    (folder / CONFIG).write_text(json.dumps({k: v for k, v in config.items() if k != "auto_map"}, indent=2))
    copy_tokenizer(like, folder, report)


def copy_tokenizer(checkpoint: Checkpoint, folder: Path, report: Report) -> None:
    for name in [*checkpoint.side_files, *legacy_tokenizer_files(checkpoint)]:
        shutil.copyfile(checkpoint.source.fetch(name, report), folder / name)
