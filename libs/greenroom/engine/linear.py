"""A model's matrix products, each by the fastest way that its weights and the device allow."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from greenroom.kernels.cpu import dequantize as cpu_dequantize
from greenroom.kernels.cpu import floats, linear_int8
from greenroom.kernels.cpu import linear as cpu_linear
from greenroom.kernels.cpu.quantize import quantize
from greenroom.kernels.scheme import INT8, Scheme

Linear = Callable[[Tensor], Tensor]
FEW_ROWS = 64  # with more, it pays to expand the weights once and use the library's product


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
    # For a few rows, CPU libraries are twice as fast with the weights on the left.
    return lambda x: (weight @ x.T).T if len(x) <= FEW_ROWS and x.is_cpu else x @ weight.T


def rounded(weight: Tensor) -> Linear:
    """A CPU weight that is stored in floating point, at int8."""
    kind = {torch.bfloat16: "BF16", torch.float16: "F16", torch.float32: "F32"}[weight.dtype]
    codes, scales = quantize(weight.view(torch.uint8).numpy().view(floats.FORMATS[kind].bits), kind, Scheme(INT8))
    tensors = torch.from_numpy(codes), torch.from_numpy(floats.to_float32(scales, kind))
    return quantized(Quantized(*tensors, Scheme(INT8), weight.shape[1]))


def rounds_inputs(scheme: Scheme, device: torch.device) -> bool:
    """Whether `quantized` adds an error of its own to that of the weights."""
    return scheme.kind == INT8 and device.type == "cpu" and linear_int8.is_supported()


def quantized(weight: Quantized) -> Linear:
    codes, scales, scheme, _ = weight
    if rounds_inputs(scheme, codes.device):
        packed, outputs = linear_int8.pack(codes.numpy(), scales.numpy()), len(codes)
        return lambda x: torch.from_numpy(linear_int8.linear(x.contiguous().numpy(), *packed)[:, :outputs])

    def linear(x: Tensor) -> Tensor:
        if len(x) > FEW_ROWS:
            return x @ weight.expand(x.dtype).T
        if x.is_cpu:
            return torch.from_numpy(cpu_linear.linear(x.numpy(), codes.numpy(), scales.numpy(), scheme))
        from greenroom.kernels.cuda.linear import linear as gpu_linear

        return gpu_linear(x, codes, scales, scheme)

    return linear
