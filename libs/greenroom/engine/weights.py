"""Loads a checkpoint's tensors onto a device, and builds linear layers from them."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Self

import torch
from safetensors import safe_open
from torch import Tensor

from greenroom.core.errors import BadInput, Fault
from greenroom.engine import linear
from greenroom.engine.linear import Linear, QuantizedWeight
from greenroom.kernels.scheme import FP8, INT4, INT8, Scheme

TORCH_DTYPES = {
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "F32": torch.float32,
    "I32": torch.int32,
    "I64": torch.int64,
}
FusedModules = tuple[str, ...]
"""The names of modules that share an input, such as q, k and v. They run as one matmul with concatenated outputs."""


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
        matmul = self.matmul(modules)
        if f"{modules[0]}.bias" not in self:
            return matmul
        return linear.with_bias(matmul, self.concatenated(modules, "bias").to(self.dtype))

    def matmul(self, modules: FusedModules) -> Linear:
        weight = self.quantized(modules)
        if weight:
            return linear.quantized(weight)
        stored = self.concatenated(modules, "weight")
        # Float32 weights stay float32: a fine-tune's whole update can be smaller than bf16's precision.
        return linear.dense(stored if stored.dtype == torch.float32 else stored.to(self.dtype))

    def quantized(self, modules: FusedModules) -> QuantizedWeight | None:
        if f"{modules[0]}.weight_scale" not in self:
            return None
        scales = self.concatenated(modules, "weight_scale").float()
        if f"{modules[0]}.weight" in self:
            codes = self.concatenated(modules, "weight").view(torch.uint8)
            return QuantizedWeight(codes, scales, Scheme(FP8), codes.shape[1])
        codes = self.concatenated(modules, "weight_packed").view(torch.uint8)
        columns = int(self.stored(f"{modules[0]}.weight_shape")[1])
        scheme = Scheme(INT8) if codes.shape[1] >= columns else Scheme(INT4, columns // scales.shape[1])
        return QuantizedWeight(codes, scales, scheme, columns)

    def quantizes_activations(self, module: str) -> bool:
        weight = self.quantized((module,))
        return weight is not None and linear.quantizes_activations(weight.scheme, self.device)

    def concatenated(self, modules: FusedModules, name: str) -> Tensor:
        return torch.cat([self.stored(f"{module}.{name}") for module in modules])

    def stored(self, name: str) -> Tensor:
        if name not in self:
            raise BadInput.of(Fault("model", f"the weights lack the tensor {name}"))
        return self._load(name).to(self.device)


class Int8Weights(Weights):
    """Quantizes float weights to W8A8 on loading, which is three times faster, if the CPU supports it."""

    def matmul(self, modules: FusedModules) -> Linear:
        if not self.quantizes_activations(modules[0]):
            return super().matmul(modules)
        weight = self.concatenated(modules, "weight").float()
        return linear.int8_linear([weight], weight.shape[1])

    def quantizes_activations(self, module: str) -> bool:
        return linear.quantizes_activations(Scheme(INT8), self.device)


class LoraWeights(Int8Weights):
    """Applies a LoRA adapter without merging it. Merging would lose a small update to rounding."""

    def __init__(self, base: Weights, factors: dict[str, tuple[Tensor, Tensor]]) -> None:
        """`factors` maps a module's name to A [rank, in] and B [out, rank], with the LoRA scale folded into B."""
        super().__init__(base.names, base.stored, base.device)
        self._factors = factors

    def matmul(self, modules: FusedModules) -> Linear:
        matmul = super().matmul(modules)
        if self._factors.keys().isdisjoint(modules):
            return matmul
        factors = [self._factors.get(module) or self._empty_factors(module) for module in modules]
        down = linear.dense(torch.cat([a for a, _ in factors]).float())
        up = linear.dense(torch.block_diag(*(b.float() for _, b in factors)))
        return lambda x: matmul(x) + up(down(x))

    def _empty_factors(self, module: str) -> tuple[Tensor, Tensor]:
        rows, columns = self.stored(f"{module}.weight").shape
        return torch.zeros(0, columns, device=self.device), torch.zeros(rows, 0, device=self.device)
