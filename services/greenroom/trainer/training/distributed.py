"""Data parallelism (DDP or FSDP2) over a job's processes. With one process, the collectives do nothing."""

import contextlib
import datetime
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

T = TypeVar("T")
TIMEOUT = datetime.timedelta(days=1)  # the other ranks wait while one is paused, downloads or saves


class ProcessGroup:
    def __init__(self, rank: int, world_size: int, device: torch.device, rendezvous: str = "") -> None:
        self.rank, self.world_size, self.device = rank, world_size, device
        self.is_rank_zero = rank == 0
        if world_size > 1:
            backend = "nccl" if device.type == "cuda" else "gloo"
            store = dist.FileStore(rendezvous, world_size)  # type: ignore[attr-defined]
            dist.init_process_group(backend, timeout=TIMEOUT, store=store, rank=rank, world_size=world_size)

    def wrap(self, module: nn.Module, layers: list[nn.Module], parallelism: str) -> Any:
        """Moves a module to the device, and returns it wrapped for DDP or sharded for FSDP2."""
        if self.world_size == 1:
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

    def all_reduce(self, values: Tensor) -> Tensor:
        if self.world_size > 1:
            dist.all_reduce(values)
        return values

    def broadcast(self, value: T) -> T:
        values = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(values)
        return values[0]

    @contextlib.contextmanager
    def one_at_a_time(self, enabled: bool) -> Iterator[None]:
        for _ in range(self.rank * enabled):
            dist.barrier()
        yield
        for _ in range((self.world_size - self.rank) * enabled):
            dist.barrier()

    def gather(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Returns full CPU tensors on rank 0, and nothing on the others. Every rank must call it."""
        full = ((name, to_full_tensor(tensor.detach())) for name, tensor in tensors.items())
        return {name: tensor.cpu() for name, tensor in full if self.is_rank_zero}


def to_full_tensor(tensor: Any) -> Tensor:
    result: Tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return result


def shard_like(tensor: Tensor, parameter: Any) -> Tensor:
    """Returns a copy of this rank's shard of `tensor`, laid out like `parameter`."""
    if not hasattr(parameter, "full_tensor"):
        return tensor.to(parameter.device, copy=True)
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor, parameter.device_mesh, parameter.placements, src_data_rank=None).clone()
