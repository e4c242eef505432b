"""Float32 linear layers on oneDNN. On AMD CPUs torch's MKL takes 1.4 times as long; on Intel's it is faster."""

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
        out: Tensor = _MatMul.apply(x.flatten(0, -2), self.weight).unflatten(0, x.shape[:-1])  # type: ignore[no-untyped-call]
        return out if self.bias is None else out + self.bias


class _MatMul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return _matmul_transposed(x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x, weight), (for_x, for_weight) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _matmul_transposed(gradient, weight.T) if for_x else None,
            _matmul_transposed(gradient.T, x.T) if for_weight else None,
        )


def _matmul_transposed(a: Tensor, b: Tensor) -> Tensor:
    out: Tensor = torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")
    return out
