"""The bytes of one quantized shard, made a tensor at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from greenroom.core.errors import BadInput, Fault
from greenroom.formats.profiles import Profile
from greenroom.formats.tensors import ITEM_BYTES, Tensor, header
from greenroom.kernels import floats, quantize_int8_cpu
from greenroom.kernels.floats import Array


def shard(tensors: list[Tensor], profile: Profile, device: str, read: Callable[[Tensor], Array]) -> Iterator[Array]:
    """The pieces of the file, in order."""
    outputs = [output for tensor in tensors for output in profile.outputs(tensor)]
    # Readers map tensors in place, so each must be aligned. Those of an odd size go last, widest type first.
    odd = sorted((output for output in outputs if output.size % 8), key=lambda output: -ITEM_BYTES[output.dtype])
    yield np.frombuffer(header([*(output for output in outputs if output.size % 8 == 0), *odd]), np.uint8)
    held: dict[str, Array] = {}
    for tensor in tensors:
        for output, piece in zip(profile.outputs(tensor), convert(tensor, read(tensor), profile, device), strict=True):
            if output.size % 8:
                held[output.name] = piece
            else:
                yield piece
    yield from (held[output.name] for output in odd)


def convert(tensor: Tensor, data: Array, profile: Profile, device: str) -> list[Array]:
    """The data of `profile.outputs(tensor)`."""
    if tensor.dtype not in floats.FORMATS:
        return [data]
    checked = bits = data.view(floats.FORMATS[tensor.dtype].bits)
    pieces = [bits]
    if profile.quantizes(tensor):
        quantize = quantize_int8_cpu.quantize_int8 if device == "cpu" else _quantize_on_gpu
        packed, checked = quantize(bits.reshape(tensor.shape), tensor.dtype)  # a bad weight spoils its scale
        pieces = [packed, checked, np.array(tensor.shape, np.int64)]
    if not floats.all_finite(checked, tensor.dtype):
        raise BadInput.of(Fault("model", f"the tensor {tensor.name} holds NaN or infinity"))
    return pieces


def _quantize_on_gpu(bits: Array, dtype: str) -> tuple[Array, Array]:
    import torch

    from greenroom.kernels import quantize_int8_triton as kernel

    torch_type = next(key for key, kind in kernel.KINDS.items() if kind == dtype)
    packed, scales = kernel.quantize_int8(torch.from_numpy(bits.view(np.uint8)).cuda().view(torch_type))
    return packed.cpu().numpy(), scales.cpu().view(torch.uint8).numpy().view(bits.dtype)
