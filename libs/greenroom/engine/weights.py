"""A checkpoint's tensors, loaded onto a device."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Self

import torch
from safetensors import safe_open
from torch import Tensor

from greenroom.core.errors import BadInput, Fault
from greenroom.engine import linear
from greenroom.engine.linear import Linear, Quantized
from greenroom.kernels.scheme import FP8, INT4, INT8, Scheme

TORCH_DTYPES = {
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "F32": torch.float32,
    "I32": torch.int32,
    "I64": torch.int64,
}
Modules = tuple[str, ...]
"""Modules that take the same input. They make one product, in which their outputs stand side by side."""


def compute_dtype(device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16


class Weights:
    def __init__(self, names: Collection[str], load: Callable[[str], Tensor], device: torch.device) -> None:
        self.names, self._load, self.device = names, load, device
        self.dtype = compute_dtype(device)

    @classmethod
    def of_files(cls, shards: list[Path], device: torch.device) -> Self:
        opened = [safe_open(shard, "pt") for shard in shards]
        shard_of = {name: shard for shard in opened for name in shard.keys()}  # noqa: SIM118
        return cls(shard_of, lambda name: shard_of[name].get_tensor(name), device)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def tensor(self, name: str) -> Tensor:
        return self.stored(name).to(self.dtype, copy=True)

    def linear(self, *modules: str) -> Linear:
        product = self.product(modules)
        if f"{modules[0]}.bias" not in self:
            return product
        return linear.biased(product, self.joined(modules, "bias").to(self.dtype))

    def product(self, modules: Modules) -> Linear:
        weight = self.quantized(modules)
        if weight:
            return linear.quantized(weight)
        stored = self.joined(modules, "weight")
        # What is stored in float32 stays so: a fine-tune's whole update can be smaller than a step of bf16.
        return linear.dense(stored if stored.dtype == torch.float32 else stored.to(self.dtype))

    def quantized(self, modules: Modules) -> Quantized | None:
        if f"{modules[0]}.weight_scale" not in self:
            return None
        scales = self.joined(modules, "weight_scale").float()
        if f"{modules[0]}.weight" in self:
            codes = self.joined(modules, "weight").view(torch.uint8)
            return Quantized(codes, scales, Scheme(FP8), codes.shape[1])
        codes = self.joined(modules, "weight_packed").view(torch.uint8)
        columns = int(self.stored(f"{modules[0]}.weight_shape")[1])
        scheme = Scheme(INT8) if codes.shape[1] >= columns else Scheme(INT4, columns // scales.shape[1])
        return Quantized(codes, scales, scheme, columns)

    def rounds_inputs(self, module: str) -> bool:
        weight = self.quantized((module,))
        return weight is not None and linear.rounds_inputs(weight.scheme, self.device)

    def joined(self, modules: Modules, name: str) -> Tensor:
        return torch.cat([self.stored(f"{module}.{name}") for module in modules])

    def stored(self, name: str) -> Tensor:
        if name not in self:
            raise BadInput.of(Fault("model", f"the weights lack the tensor {name}"))
        return self._load(name).to(self.device)


class Int8Weights(Weights):
    """Float weights with int8 products where the device has them, which are three times faster."""

    def product(self, modules: Modules) -> Linear:
        if not self.rounds_inputs(modules[0]):
            return super().product(modules)
        weight = self.joined(modules, "weight").float()
        return linear.rounded([weight], weight.shape[1])

    def rounds_inputs(self, module: str) -> bool:
        return linear.rounds_inputs(Scheme(INT8), self.device)


class LoraWeights(Int8Weights):
    """With a LoRA adapter beside each product. Merged into the weights, a small one would be rounded away."""

    def __init__(self, base: Weights, factors: dict[str, tuple[Tensor, Tensor]]) -> None:
        """`factors` has A, and B times the scale, by the module that they change."""
        super().__init__(base.names, base.stored, base.device)
        self._factors = factors

    def product(self, modules: Modules) -> Linear:
        product = super().product(modules)
        if self._factors.keys().isdisjoint(modules):
            return product
        factors = [self._factors.get(module) or self._no_change(module) for module in modules]
        down = linear.dense(torch.cat([a for a, _ in factors]).float())
        up = linear.dense(torch.block_diag(*(b.float() for _, b in factors)))
        return lambda x: product(x) + up(down(x))

    def _no_change(self, module: str) -> tuple[Tensor, Tensor]:
        rows, columns = self.stored(f"{module}.weight").shape
        return torch.zeros(0, columns, device=self.device), torch.zeros(rows, 0, device=self.device)
