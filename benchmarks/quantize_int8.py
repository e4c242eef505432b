"""The int8 kernel beside eager torch, and beside the time it takes to copy the same bytes.

Runs on CUDA where there is a GPU, and otherwise on the CPU. It needs no network and no model.
"""

import statistics
import time
from collections.abc import Callable

import torch

from greenroom.kernels import quantize_int8_cpu, reference

SHAPES = [(4096, 5120), (32768, 5120), (5120, 32768)]  # of Mistral-Small-24B


def seconds(work: Callable[[], object], on_gpu: bool) -> float:
    if on_gpu:
        from triton.testing import do_bench

        return do_bench(work, return_mode="median") / 1e3
    times = []
    for _ in range(4):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def measure(shape: tuple[int, int], on_gpu: bool) -> str:
    weight = torch.randn(shape, dtype=torch.bfloat16, device="cuda" if on_gpu else "cpu")
    if on_gpu:
        from greenroom.kernels.quantize_int8_triton import quantize_int8

        ours = seconds(lambda: quantize_int8(weight), on_gpu)
    else:
        ours = seconds(lambda: quantize_int8_cpu.quantize_int8(weight.view(torch.uint16).numpy(), "BF16"), on_gpu)
    eager, copy = seconds(lambda: reference.quantize_int8(weight), on_gpu), seconds(weight.clone, on_gpu)
    moved, peak = 1.5 * weight.nbytes / ours / 1e9, 2 * weight.nbytes / copy / 1e9
    return f"| {shape[0]} x {shape[1]} | {ours * 1e3:.2f} | {moved:.1f} | {peak:.1f} | {eager / ours:.1f} |"


def main() -> None:
    on_gpu = torch.cuda.is_available()
    print(torch.cuda.get_device_name() if on_gpu else f"No GPU: the CPU kernel, on {torch.get_num_threads()} threads")
    print("| bf16 weights | ms | GB/s read and written | GB/s of a copy | Times faster than eager torch |")
    print("| --- | --- | --- | --- | --- |")
    for shape in SHAPES:
        print(measure(shape, on_gpu), flush=True)


if __name__ == "__main__":
    main()
