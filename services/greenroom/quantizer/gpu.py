"""Quantizing rows on a GPU, from several threads at once. It has not run on one."""

import threading

import torch

from greenroom.kernels.cpu.floats import Array
from greenroom.kernels.cuda.floats import KINDS
from greenroom.kernels.cuda.quantize import quantize as kernel
from greenroom.kernels.scheme import Scheme

TYPES = {kind: dtype for dtype, kind in KINDS.items()}
_launching = threading.Lock()  # Triton's autotuner keeps state between calls


def allocate(size: int) -> Array:
    """Pinned memory, which torch pools, so that a file is read straight into what the GPU can fetch."""
    return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()


def quantize(weight: Array, dtype: str, scheme: Scheme) -> tuple[Array, Array]:
    """On a stream of its own, so one call's copies overlap with another's kernel."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        on_gpu = torch.from_numpy(weight.view("u1")).cuda(non_blocking=True).view(TYPES[dtype])
        with _launching:
            results = kernel(on_gpu, scheme)
        codes, scales = (result.view(torch.uint8).to("cpu", non_blocking=True) for result in results)
    stream.synchronize()
    return codes.numpy(), scales.numpy().view(weight.dtype)
