"""Streaming a checkpoint through the kernels and into a store."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from greenroom.core.errors import WrongState
from greenroom.formats.checkpoint import CONFIG, INDEX, Checkpoint
from greenroom.formats.profiles import Profile
from greenroom.formats.tensors import Tensor
from greenroom.kernels.floats import Array
from greenroom.quantizer import plan
from greenroom.quantizer.journal import Journal
from greenroom.quantizer.shards import shard
from greenroom.stores.source import Report
from greenroom.stores.store import Store
from greenroom.v1.resources_pb2 import File

Recipe = Callable[[], Iterable[Any]]


def quantize(
    checkpoint: Checkpoint, profile: Profile, store: Store, scratch: Path, device: str, shard_bytes: int, report: Report
) -> list[File]:
    """Fills `store`, config.json last. One file is uploaded while the next is made.

    Run again with the same `scratch`, it goes on from the last finished file.
    """
    journal, stored, files = Journal(scratch), store.list(""), []

    def made(recipe: Recipe) -> Iterable[Any]:
        yield from recipe()
        checkpoint.source.check_unchanged()  # before the journal vouches for the file

    def upload(file: File) -> None:
        store.upload(file.path, journal.path(file.path), file.sha256)
        journal.path(file.path).unlink()

    with ThreadPoolExecutor(1) as uploader:
        uploading: Future[None] = uploader.submit(lambda: None)
        for name, recipe in _recipes(checkpoint, profile, device, shard_bytes, report).items():
            file = journal.finished(name)
            if file is None or not (journal.path(name).exists() or name in stored):
                file = journal.write(name, made(recipe))
            files.append(file)
            if journal.path(name).exists():
                uploading.result()
                uploading = uploader.submit(upload, file)
        uploading.result()
    return files


def _recipes(
    checkpoint: Checkpoint, profile: Profile, device: str, shard_bytes: int, report: Report
) -> dict[str, Recipe]:
    source, total = checkpoint.source, checkpoint.size
    done_before, done = {}, 0
    for tensor in checkpoint.tensors:
        done_before[tensor.name], done = done, done + tensor.size
    fetch = functools.cache(lambda name: source.fetch(name, report))

    def read(tensor: Tensor) -> Array:
        data = np.fromfile(fetch(tensor.file), np.uint8, tensor.size, offset=tensor.offset)
        if len(data) != tensor.size:
            raise WrongState(f"{tensor.file} was cut off while it was being read")
        report("quantizing" if profile.bits else "copying", done_before[tensor.name] + tensor.size, total)
        return data

    def copy(name: str) -> list[bytes]:
        return [source.read(name)]

    shards = plan.shards(checkpoint, profile, shard_bytes)
    recipes: dict[str, Recipe] = {
        name: functools.partial(shard, tensors, profile, device, read) for name, tensors in shards.items()
    }
    recipes |= {name: functools.partial(copy, name) for name in checkpoint.side_files}
    if len(shards) > 1:
        recipes[INDEX] = lambda: [plan.index(shards, profile)]
    return recipes | {CONFIG: lambda: [plan.config(checkpoint, profile)]}
