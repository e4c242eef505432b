"""Rows of a checkpoint's tensors, with its adapter merged in. Files download in the background, in order."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from greenroom.core.errors import Aborted, BadInput, Fault, WrongState
from greenroom.formats.tensors import Tensor
from greenroom.kernels.cpu import floats
from greenroom.kernels.cpu.floats import Array

if TYPE_CHECKING:  # only then, so that `make gpu-check` needs neither pydantic nor protobuf
    from greenroom.core.reports import Report
    from greenroom.formats.checkpoint import Checkpoint

PARALLEL_DOWNLOADS = 3


def allocate(size: int) -> Array:
    return np.empty(size, np.uint8)


def check_finite(tensor: Tensor, bits: Array) -> None:
    if tensor.dtype in floats.FORMATS and not floats.all_finite(bits, tensor.dtype):
        raise BadInput.of(Fault("model", f"the tensor {tensor.name} holds NaN or infinity"))


class Reading:
    def __init__(self, checkpoint: Checkpoint, report: Report) -> None:
        self.checkpoint, self._report = checkpoint, report
        self._downloads: dict[str, Future[Path]] = {}
        self._pool, self._lock, self._closed = ThreadPoolExecutor(PARALLEL_DOWNLOADS), threading.Lock(), False

    def prefetch(self, tensors: Iterable[Tensor]) -> None:
        with self._lock:
            for name in dict.fromkeys(tensor.file for tensor in tensors if tensor.file not in self._downloads):
                self._downloads[name] = self._pool.submit(self.checkpoint.source.fetch, name, self._on_download)

    def rows(self, tensor: Tensor, rows: range | None = None, allocate: Callable[[int], Array] = allocate) -> Array:
        """[rows, columns] of raw bits for a float tensor, and of bytes for any other."""
        rows = range(tensor.rows) if rows is None else rows
        bits = self._read(tensor, rows, allocate)
        if delta := self.checkpoint.deltas.get(tensor.name):
            a, b = (floats.to_float32(self.rows(part), part.dtype) for part in (delta.a, delta.b))
            left, right = (a.T, b.T) if delta.transposed else (b, a)
            change = left[rows.start : rows.stop] @ right * np.float32(delta.scale)
            bits[:] = floats.narrow(floats.to_float32(bits, tensor.dtype) + change, tensor.dtype)
        return bits

    def close(self) -> None:
        self._closed = True
        self._pool.shutdown(cancel_futures=True)

    def _read(self, tensor: Tensor, rows: range, allocate: Callable[[int], Array]) -> Array:
        self.prefetch([tensor])
        row_bytes = tensor.size // tensor.rows
        data = allocate(len(rows) * row_bytes)
        with self._downloads[tensor.file].result().open("rb") as file:
            file.seek(tensor.offset + rows.start * row_bytes)
            if file.readinto(data.data) != len(data):
                raise WrongState(f"{tensor.file} was cut off while it was being read")
        return data.view(floats.FORMATS[tensor.dtype].bits if tensor.dtype in floats.FORMATS else np.uint8).reshape(
            len(rows), -1
        )

    def _on_download(self, activity: str, done: int, total: int) -> None:
        if self._closed:
            raise Aborted("the download is no longer needed")
        self._report(activity, done, total)
