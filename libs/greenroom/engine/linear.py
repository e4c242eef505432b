"""Linear layers, as functions from [tokens, in] to [tokens, out], on the fastest kernel for the weight and device."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from greenroom.engine.arrays import Native, native
from greenroom.kernels.cpu import dequantize as cpu_dequantize
from greenroom.kernels.cpu import linear as cpu_linear
from greenroom.kernels.cpu import linear_int8
from greenroom.kernels.cpu.quantize import quantize
from greenroom.kernels.cpu.vectors import THREADS
from greenroom.kernels.scheme import INT8, Scheme

Linear = Callable[[Native], Native]
FEW_ROWS = 64  # with more input rows, it is faster to dequantize once and use a dense matmul
HEAD_BLOCK = 4096  # how many rows of an LM head are converted to float32 at a time


class QuantizedWeight(NamedTuple):
    codes: Tensor
    scales: Tensor  # float32
    scheme: Scheme
    columns: int

    def dequantize(self, dtype: torch.dtype) -> Tensor:
        if self.codes.is_cpu:
            weight = cpu_dequantize.dequantize(self.codes.numpy(), self.scales.numpy(), self.scheme, self.columns)
            return torch.from_numpy(weight)
        from greenroom.kernels.cuda.dequantize import dequantize as gpu_dequantize

        return gpu_dequantize(*self, dtype)


def dense(weight: Tensor) -> Linear:
    def linear(inputs: Native) -> Native:
        x = (given := torch.as_tensor(inputs)).to(weight.dtype)
        # For a few rows, CPU libraries are twice as fast with the weights on the left.
        return native(((weight @ x.T).T if len(x) <= FEW_ROWS and x.is_cpu else x @ weight.T).to(given.dtype))

    return linear


def with_bias(linear: Linear, bias: Tensor) -> Linear:
    copy = native(bias.clone())
    return lambda x: linear(x) + copy


def on_tensors(linear: Linear) -> Callable[[Tensor], Tensor]:
    return lambda x: torch.as_tensor(linear(native(x)))


def int8_linear(blocks: Iterable[Tensor], columns: int) -> Linear:
    """Quantizes a CPU weight to int8. It takes the weight as float32 blocks of rows."""
    parts = [quantize(block.numpy().view(np.uint32), "F32", Scheme(INT8)) for block in blocks]
    codes, scales = (torch.from_numpy(np.concatenate(part)) for part in zip(*parts, strict=True))
    return quantized(QuantizedWeight(codes, scales.view(torch.float32), Scheme(INT8), columns))


def int8_lm_head(weight: Tensor, exact: bool) -> Linear:
    """Quantizes a CPU LM head to int8 after subtracting its mean row, which is large and would waste precision.

    The mean shifts all logits equally, so it is added back only if they have to be `exact`.
    """
    blocks = weight.split(HEAD_BLOCK)
    mean = torch.stack([block.sum(0, dtype=torch.float32) for block in blocks]).sum(0) / len(weight)
    centered, offset = int8_linear((block - mean for block in blocks), len(mean)), dense(mean[None])
    return (lambda x: centered(x) + offset(x)) if exact else centered


def quantizes_activations(scheme: Scheme, device: torch.device) -> bool:
    """Whether `quantized` runs as W8A8, which adds error beyond that of the weights."""
    return scheme.kind == INT8 and device.type == "cpu" and linear_int8.is_supported()


def quantized(weight: QuantizedWeight) -> Linear:
    codes, scales, scheme, _ = weight
    if quantizes_activations(scheme, codes.device):
        packed, outputs = linear_int8.pack(codes.numpy(), scales.numpy()), len(codes)
        return lambda x: np.ascontiguousarray(linear_int8.linear(x, *packed, THREADS)[:, :outputs])

    def linear(x: Native) -> Native:
        if len(x) > FEW_ROWS:
            return dense(weight.dequantize(torch.as_tensor(x).dtype))(x)
        if codes.is_cpu:
            return cpu_linear.linear(x, codes.numpy(), scales.numpy(), scheme)
        from greenroom.kernels.cuda.linear import linear as gpu_linear

        return gpu_linear(x, codes, scales, scheme)

    return linear
