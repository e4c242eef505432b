"""Quantizes blocks of rows on a GPU, from several threads at once. It has not been run on a real GPU."""

import threading

import torch

from greenroom.engine.weights import TORCH_DTYPES
from greenroom.kernels.cpu.floats import Array
from greenroom.kernels.cuda.quantize import quantize as kernel
from greenroom.kernels.scheme import Scheme

_launching = threading.Lock()  # Triton's autotuner keeps state between calls


def allocate(size: int) -> Array:
    """Allocates pinned memory, which torch pools, so that files are read straight into a buffer for DMA."""
    return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()


def quantize(weight: Array, dtype: str, scheme: Scheme) -> tuple[Array, Array]:
    """Each call has its own CUDA stream, so that its copies overlap with another call's kernel."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        on_gpu = torch.from_numpy(weight.view("u1")).cuda(non_blocking=True).view(TORCH_DTYPES[dtype])
        with _launching:
            results = kernel(on_gpu, scheme)
        codes, scales = (result.view(torch.uint8).to("cpu", non_blocking=True) for result in results)
    stream.synchronize()
    return codes.numpy(), scales.numpy().view(weight.dtype)
