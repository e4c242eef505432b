"""A frozen matrix that stays quantized, and is expanded for each product."""

from typing import Any

import torch
from torch import Tensor, nn

from greenroom.engine.linear import QuantizedWeight
from greenroom.kernels import reference
from greenroom.kernels.scheme import Scheme


class QuantizedLinear(nn.Module):
    def __init__(self, weight: QuantizedWeight, bias: nn.Parameter | None, dtype: torch.dtype) -> None:
        super().__init__()
        self._weight, self._dtype, self.bias = weight, dtype, bias

    def forward(self, x: Tensor) -> Tensor:
        product: Tensor = _Product.apply(x.to(self._dtype), self._weight)  # type: ignore[no-untyped-call]
        return product if self.bias is None else product + self.bias.to(self._dtype)


class _Product(torch.autograd.Function):
    """Autograd would keep every expanded matrix until the backward pass."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: QuantizedWeight) -> Tensor:
        context.weight = weight
        return x @ weight.dequantize(x.dtype).to(x.dtype).T

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ context.weight.dequantize(gradient.dtype).to(gradient.dtype), None


def quantized(weight: Tensor, scheme: Scheme, device: torch.device) -> QuantizedWeight:
    """With the codes that the quantizer would write."""
    if device.type == "cuda":
        from greenroom.kernels.cuda.quantize import quantize

        codes, scales = quantize(weight.to(device), scheme)
    else:
        codes, scales = reference.quantize(weight, scheme)
    return QuantizedWeight(codes, scales.float(), scheme, weight.shape[1])
