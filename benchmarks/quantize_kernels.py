"""Compares the quantization kernels with eager torch, torch.compile, and a memory copy of the same size.

Runs on CUDA if there is a GPU, and otherwise on one CPU core. It needs no network and no model.
"""

import statistics
import time
from collections.abc import Callable

import torch

from greenroom.kernels import reference
from greenroom.kernels.cpu import quantize as cpu
from greenroom.kernels.scheme import FP8, INT4, INT8, Scheme

SCHEMES = {
    "int8": Scheme(INT8),
    "fp8": Scheme(FP8),
    "int4, no search": Scheme(INT4, 128, False),
    "int4": Scheme(INT4, 128),
}
GPU_SHAPES, CPU_SHAPES = [(4096, 5120), (32768, 5120), (5120, 32768)], [(4096, 5120)]  # Mistral-Small-24B's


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


def measure(scheme: Scheme, shape: tuple[int, int], on_gpu: bool) -> str:
    weight = torch.randn(shape, dtype=torch.bfloat16, device="cuda" if on_gpu else "cpu")
    target, compiled = torch.empty_like(weight), "-"
    if on_gpu:
        from greenroom.kernels.cuda.quantize import quantize

        ours = seconds(lambda: quantize(weight, scheme), on_gpu)
        optimized = torch.compile(reference.quantize, dynamic=False)
        compiled = f"{seconds(lambda: optimized(weight, scheme), on_gpu) / ours:.1f}"
        torch.compiler.reset()
    else:
        ours = seconds(lambda: cpu.quantize(weight.view(torch.uint16).numpy(), "BF16", scheme), on_gpu)
    eager = seconds(lambda: reference.quantize(weight, scheme), on_gpu)
    peak = 2 * weight.nbytes / seconds(lambda: target.copy_(weight), on_gpu)
    speed = (weight.nbytes + shape[0] * (scheme.row_bytes(shape[1]) + 2 * scheme.row_scales(shape[1]))) / ours
    share = f"{speed / peak:.0%} of {peak / 1e9:.0f}"
    return f"{ours * 1e3:.2f} | {speed / 1e9:.1f} | {share} | {eager / ours:.1f} | {compiled}"


def main() -> None:
    on_gpu = torch.cuda.is_available()
    torch.set_num_threads(1)
    print(torch.cuda.get_device_name() if on_gpu else "No GPU: the CPU kernels, on one core")
    print("| Kernel | bf16 weights | ms | GB/s | Share of a copy's | Times eager | Times compiled |")
    for name, scheme in SCHEMES.items():
        for shape in GPU_SHAPES if on_gpu else CPU_SHAPES:
            print(f"| {name} | {shape[0]} x {shape[1]} | {measure(scheme, shape, on_gpu)} |", flush=True)


if __name__ == "__main__":
    main()
