"""A checkpoint's tensors, loaded onto a device."""

from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from greenroom.core.errors import BadInput, Fault
from greenroom.engine import linear
from greenroom.kernels.reference import unpack_int8


class Weights:
    def __init__(self, shards: list[Path], device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        opened = [safe_open(shard, "pt") for shard in shards]
        self._shard_of = {name: shard for shard in opened for name in shard.keys()}  # noqa: SIM118

    def __contains__(self, name: str) -> bool:
        return name in self._shard_of

    def tensor(self, name: str) -> Tensor:
        return self._stored(name).to(self._dtype, copy=True)

    def linear(self, *modules: str) -> linear.Linear:
        """Modules that take the same input, as one product whose outputs stand side by side."""
        if f"{modules[0]}.weight_packed" in self:
            columns = int(self._stored(f"{modules[0]}.weight_shape")[1])
            codes = unpack_int8(self._joined(modules, "weight_packed"), columns)
            product = linear.quantized(codes, self._joined(modules, "weight_scale").to(self._dtype).flatten())
        else:
            product = linear.dense(self._joined(modules, "weight").to(self._dtype))
        if f"{modules[0]}.bias" not in self:
            return product
        bias = self._joined(modules, "bias").to(self._dtype)
        return lambda x: product(x) + bias

    def _joined(self, modules: tuple[str, ...], name: str) -> Tensor:
        return torch.cat([self._stored(f"{module}.{name}") for module in modules])

    def _stored(self, name: str) -> Tensor:
        if name not in self:
            raise BadInput.of(Fault("model", f"the weights lack the tensor {name}"))
        stored: Tensor = self._shard_of[name].get_tensor(name)
        return stored.to(self._device)
