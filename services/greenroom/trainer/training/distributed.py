"""The processes of one job. With one, every method here is trivial."""

import contextlib
import datetime
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

T = TypeVar("T")
PATIENCE = datetime.timedelta(days=1)  # the others wait while one is paused, downloads or saves


class ProcessGroup:
    def __init__(self, index: int, count: int, device: torch.device, rendezvous: str = "") -> None:
        self.index, self.count, self.device = index, count, device
        self.is_first = index == 0
        if count > 1:
            backend = "nccl" if device.type == "cuda" else "gloo"
            store = dist.FileStore(rendezvous, count)  # type: ignore[attr-defined]
            dist.init_process_group(backend, timeout=PATIENCE, store=store, rank=index, world_size=count)

    def spread(self, module: nn.Module, layers: list[nn.Module], parallelism: str) -> Any:
        """Moves a module to the device, and returns what to call it through."""
        if self.count == 1:
            return module.to(self.device)
        if parallelism == "ddp":
            return nn.parallel.DistributedDataParallel(
                module.to(self.device), broadcast_buffers=False, gradient_as_bucket_view=True
            )
        from torch.distributed.fsdp import fully_shard

        mesh = dist.device_mesh.DeviceMesh.from_group(dist.group.WORLD, self.device.type)  # type: ignore[arg-type]
        for part in (*layers, module):
            fully_shard(part, mesh=mesh)
        return module

    def sum(self, values: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(values)
        return values

    def from_first(self, value: T) -> T:
        values = [value]
        if self.count > 1:
            dist.broadcast_object_list(values)
        return values[0]

    @contextlib.contextmanager
    def one_at_a_time(self, wanted: bool) -> Iterator[None]:
        for _ in range(self.index * wanted):
            dist.barrier()
        yield
        for _ in range((self.count - self.index) * wanted):
            dist.barrier()

    def gathered(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Whole and on the host, for the first rank alone. Every rank has to call it."""
        wholes = ((name, whole(tensor.detach())) for name, tensor in tensors.items())
        return {name: tensor.cpu() for name, tensor in wholes if self.is_first}


def whole(tensor: Any) -> Tensor:
    result: Tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return result


def placed_like(tensor: Tensor, parameter: Any) -> Tensor:
    """A copy of this rank's part."""
    if not hasattr(parameter, "full_tensor"):
        return tensor.to(parameter.device, copy=True)
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor, parameter.device_mesh, parameter.placements, src_data_rank=None).clone()
