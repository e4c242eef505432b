"""Float32 products through oneDNN on AMD's CPUs, where torch's MKL takes 1.4 times as long. On Intel's, MKL wins."""

from typing import Any

import torch
from torch import Tensor, nn


def is_onednn_faster() -> bool:
    return bool(torch.backends.mkldnn.is_available()) and "AMD" in torch.cpu.get_capabilities()["cpu_name"]


def use_onednn(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _Linear


class _Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        product: Tensor = _Product.apply(x.flatten(0, -2), self.weight).unflatten(0, x.shape[:-1])  # type: ignore[no-untyped-call]
        return product if self.bias is None else product + self.bias


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x if context.needs_input_grad[1] else None, weight)
        return _times_transposed(x, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x, weight), (for_x, for_weight) = context.saved_tensors, context.needs_input_grad
        return (
            _times_transposed(gradient, weight.T) if for_x else None,
            _times_transposed(gradient.T, x.T) if for_weight else None,
        )


def _times_transposed(a: Tensor, b: Tensor) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")
    return product
