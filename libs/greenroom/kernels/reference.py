"""What each kernel computes, in plain torch."""

import torch
from torch import Tensor


def quantize_int8(weight: Tensor) -> tuple[Tensor, Tensor]:
    """[N, K] weights as int32 [N, ceil(K / 4)], four codes to a word, and [N, 1] scales of the weights' type.

    The codes come from the scale as it is stored, so its rounding adds no error. A row with a NaN or an
    infinity gets a scale that is not finite, and codes that mean nothing.
    """
    scale = (weight.abs().amax(dim=1, keepdim=True).double() / 127.5).float().to(weight.dtype)
    scale[scale == 0] = torch.finfo(weight.dtype).eps
    codes = (weight.float() / scale.float()).round().clamp(-128, 127)
    padded = torch.nn.functional.pad((codes + 128).to(torch.uint8), (0, -weight.shape[1] % 4))
    return padded.contiguous().view(torch.int32), scale


def unpack_int8(packed: Tensor, columns: int) -> Tensor:
    """The int8 [N, K] codes."""
    return (packed.view(torch.uint8)[:, :columns] ^ 128).view(torch.int8)


def linear_int8(x: Tensor, codes: Tensor, scale: Tensor) -> Tensor:
    """[M, K] inputs times the transpose of [N, K] codes with [N] scales."""
    return x @ (codes.to(x.dtype) * scale.to(x.dtype)[:, None]).T
