"""A frozen linear layer whose weight stays quantized, as in QLoRA, and is dequantized for each matmul."""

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
        out: Tensor = _MatMul.apply(x.to(self._dtype), self._weight)  # type: ignore[no-untyped-call]
        return out if self.bias is None else out + self.bias.to(self._dtype)


class _MatMul(torch.autograd.Function):
    """Dequantizes again in the backward pass. Autograd would keep every dequantized matrix until then."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: QuantizedWeight) -> Tensor:
        ctx.weight = weight
        return x @ weight.dequantize(x.dtype).to(x.dtype).T

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ ctx.weight.dequantize(gradient.dtype).to(gradient.dtype), None


def quantized(weight: Tensor, scheme: Scheme, device: torch.device) -> QuantizedWeight:
    """Quantizes a weight to the same codes as the quantizer service."""
    if device.type == "cuda":
        from greenroom.kernels.cuda.quantize import quantize

        codes, scales = quantize(weight.to(device), scheme)
    else:
        codes, scales = reference.quantize(weight, scheme)
    return QuantizedWeight(codes, scales.float(), scheme, weight.shape[1])
