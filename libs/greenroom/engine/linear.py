"""A model's matrix products, each by the fastest way that its weights and the device allow."""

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
FEW_ROWS = 64  # with more, it pays to expand the weights once and use the library's product
HEAD_BLOCK = 4096  # rows that are in float32 at a time


class Quantized(NamedTuple):
    codes: Tensor
    scales: Tensor  # float32
    scheme: Scheme
    columns: int

    def expand(self, dtype: torch.dtype) -> Tensor:
        if self.codes.is_cpu:
            return torch.from_numpy(
                cpu_dequantize.dequantize(self.codes.numpy(), self.scales.numpy(), self.scheme, self.columns)
            )
        from greenroom.kernels.cuda.dequantize import dequantize

        return dequantize(*self, dtype)


def dense(weight: Tensor) -> Linear:
    def linear(inputs: Native) -> Native:
        x = (given := torch.as_tensor(inputs)).to(weight.dtype)
        # For a few rows, CPU libraries are twice as fast with the weights on the left.
        return native(((weight @ x.T).T if len(x) <= FEW_ROWS and x.is_cpu else x @ weight.T).to(given.dtype))

    return linear


def biased(product: Linear, bias: Tensor) -> Linear:
    own = native(bias.clone())
    return lambda x: product(x) + own


def on_tensors(linear: Linear) -> Callable[[Tensor], Tensor]:
    return lambda x: torch.as_tensor(linear(native(x)))


def rounded(blocks: Iterable[Tensor], columns: int) -> Linear:
    """A CPU weight at int8, from its rows in float32."""
    parts = [quantize(block.numpy().view(np.uint32), "F32", Scheme(INT8)) for block in blocks]
    codes, scales = (torch.from_numpy(np.concatenate(part)) for part in zip(*parts, strict=True))
    return quantized(Quantized(codes, scales.view(torch.float32), Scheme(INT8), columns))


def rounded_head(weight: Tensor, exact: bool) -> Linear:
    """A CPU head at int8. Its rows have much in common, and only what they differ by is rounded.

    What they share shifts all logits alike, which matters only if they have to be `exact`.
    """
    blocks = weight.split(HEAD_BLOCK)
    mean = torch.stack([block.sum(0, dtype=torch.float32) for block in blocks]).sum(0) / len(weight)
    rest, shared = rounded((block - mean for block in blocks), len(mean)), dense(mean[None])
    return (lambda x: rest(x) + shared(x)) if exact else rest


def rounds_inputs(scheme: Scheme, device: torch.device) -> bool:
    """Whether `quantized` adds an error of its own to that of the weights."""
    return scheme.kind == INT8 and device.type == "cpu" and linear_int8.is_supported()


def quantized(weight: Quantized) -> Linear:
    codes, scales, scheme, _ = weight
    if rounds_inputs(scheme, codes.device):
        packed, outputs = linear_int8.pack(codes.numpy(), scales.numpy()), len(codes)
        return lambda x: np.ascontiguousarray(linear_int8.linear(x, *packed, THREADS)[:, :outputs])

    def linear(x: Native) -> Native:
        if len(x) > FEW_ROWS:
            return dense(weight.expand(torch.as_tensor(x).dtype))(x)
        if codes.is_cpu:
            return cpu_linear.linear(x, codes.numpy(), scales.numpy(), scheme)
        from greenroom.kernels.cuda.linear import linear as gpu_linear

        return gpu_linear(x, codes, scales, scheme)

    return linear
