"""A model's matrix products, each by the fastest way that its weights and the device allow."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from greenroom.kernels import linear_int8_cpu, reference

Linear = Callable[[Tensor], Tensor]
FEW_ROWS = 64


def dense(weight: Tensor) -> Linear:
    # For a few rows, CPU libraries are twice as fast with the weights on the left.
    return lambda x: (weight @ x.T).T if len(x) <= FEW_ROWS and x.is_cpu else x @ weight.T


def quantized(codes: Tensor, scale: Tensor) -> Linear:
    if codes.is_cpu and linear_int8_cpu.is_supported():
        return functools.partial(linear_int8_cpu.linear_int8, transposed_codes=codes.T.contiguous(), scale=scale)
    ones = torch.ones(len(codes), dtype=torch.bfloat16)

    def linear(x: Tensor) -> Tensor:
        if x.is_cpu and len(x) <= FEW_ROWS and codes.shape[1] % 32 == 0:
            return torch._weight_int8pack_mm(x.bfloat16().contiguous(), codes, ones) * scale
        return reference.linear_int8(x, codes, scale)

    return linear
