"""Reads rows of a checkpoint's tensors, with any adapter merged in. Files download in the background, in order."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from greenroom.core.errors import Aborted, BadInput, Fault, WrongState
from greenroom.formats.adapter import OLORA, LoraDelta
from greenroom.formats.tensors import Tensor
from greenroom.kernels.cpu import floats
from greenroom.kernels.cpu.floats import Array

if TYPE_CHECKING:  # so that `make gpu-check` needs neither pydantic nor protobuf
    from greenroom.core.progress import Report
    from greenroom.formats.checkpoint import Checkpoint

PARALLEL_DOWNLOADS = 3


def allocate(size: int) -> Array:
    return np.empty(size, np.uint8)


def check_finite(tensor: Tensor, bits: Array, field: str = "model") -> None:
    if tensor.dtype in floats.FORMATS and not floats.all_finite(bits, tensor.dtype):
        raise BadInput.of(Fault(field, f"the tensor {tensor.name} holds NaN or infinity"))


def initial_factors(weight: Array, delta: LoraDelta) -> tuple[Array, Array]:
    """Returns B [out, rank] and A [rank, in], whose product PiSSA or OLoRA subtracts from the weight."""
    rank = delta.a.shape[0]
    if delta.init == OLORA:
        directions = np.linalg.qr(weight[:, :rank])[0]
        return directions * np.float32(delta.scale), directions.T @ weight
    if len(weight) > weight.shape[1]:
        right, left = initial_factors(weight.T, delta)
        return left.T, right.T
    # The leading singular vectors, from the smaller Gram matrix, which is many times faster than an SVD.
    exact = weight.astype(np.float64)
    directions = np.linalg.eigh(exact @ exact.T)[1][:, -rank:].astype(np.float32)
    return directions, directions.T @ weight


class TensorReader:
    def __init__(self, checkpoint: Checkpoint, report: Report) -> None:
        self.checkpoint, self._report = checkpoint, report
        self._downloads: dict[str, Future[Path]] = {}
        self._factors: dict[str, tuple[Array, Array]] = {}
        self._decomposing = threading.Lock()
        self._pool, self._lock, self._closed = ThreadPoolExecutor(PARALLEL_DOWNLOADS), threading.Lock(), False

    def prefetch(self, tensors: Iterable[Tensor]) -> None:
        with self._lock:
            for name in dict.fromkeys(tensor.file for tensor in tensors if tensor.file not in self._downloads):
                self._downloads[name] = self._pool.submit(self.checkpoint.source.fetch, name, self._on_download)

    def rows(self, tensor: Tensor, rows: range | None = None, allocate: Callable[[int], Array] = allocate) -> Array:
        """Returns [rows, columns] of raw bits for a float tensor, or [rows, bytes] for any other."""
        rows = range(tensor.rows) if rows is None else rows
        bits = self._read(tensor, rows, allocate)
        if delta := self.checkpoint.deltas.get(tensor.name):
            a, b = (floats.to_float32(self.rows(part), part.dtype) for part in (delta.a, delta.b))
            if delta.init:
                init_b, init_a = self._initial_factors(tensor, delta)
                b, a = np.hstack([b, -init_b / np.float32(delta.scale)]), np.vstack([a, init_a])
            left, right = (a.T, b.T) if delta.transposed else (b, a)
            change = left[rows.start : rows.stop] @ right * np.float32(delta.scale)
            bits[:] = floats.from_float32(floats.to_float32(bits, tensor.dtype) + change, tensor.dtype)
        return bits

    def close(self) -> None:
        self._closed = True
        self._pool.shutdown(cancel_futures=True)

    def _initial_factors(self, tensor: Tensor, delta: LoraDelta) -> tuple[Array, Array]:
        """Needs the whole matrix and takes seconds, so it is cached, and runs for one matrix at a time."""
        with self._decomposing:
            if tensor.name not in self._factors:
                weight = floats.to_float32(self._read(tensor, range(tensor.rows), allocate), tensor.dtype)
                self._factors[tensor.name] = initial_factors(weight.T if delta.transposed else weight, delta)
            return self._factors[tensor.name]

    def _read(self, tensor: Tensor, rows: range, allocate: Callable[[int], Array]) -> Array:
        self.prefetch([tensor])
        row_bytes = tensor.size // tensor.rows
        data = allocate(len(rows) * row_bytes)
        with self._downloads[tensor.file].result().open("rb") as file:
            file.seek(tensor.offset + rows.start * row_bytes)
            if file.readinto(data.data) != len(data):
                raise WrongState(f"{tensor.file} was cut off while it was being read")
        bits = floats.FORMATS[tensor.dtype].bits if tensor.dtype in floats.FORMATS else np.uint8
        return data.view(bits).reshape(len(rows), -1)

    def _on_download(self, activity: str, done: int, total: int) -> None:
        if self._closed:
            raise Aborted("the download is no longer needed")
        self._report(activity, done, total)
