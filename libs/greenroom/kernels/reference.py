"""Quantization in plain torch: the specification that the Numba and Triton kernels must match.

Codes are uint8 [N, scheme.row_bytes(K)], as checkpoints store them: int8 as q + 128, FP8 as E4M3, and int4 as q + 8,
two to a byte, with the first in the low bits. Scales are [N, scheme.row_scales(K)].
"""

import torch
from torch import Tensor

from greenroom.kernels.scheme import FP8, INT4, INT8, LARGEST, SPAN, STEPS, Scheme


def quantize(weight: Tensor, scheme: Scheme) -> tuple[Tensor, Tensor]:
    """Returns the codes of an [N, K] weight, and its scales in the weight's dtype.

    Codes are computed from the rounded scales, so that rounding adds no error. A NaN or an infinity gives a non-finite
    scale and meaningless codes.
    """
    groups = weight.float().unflatten(1, (scheme.row_scales(weight.shape[1]), -1))
    top = groups.abs().amax(-1, keepdim=True)
    if scheme.kind == INT4 and scheme.search:
        scales = divide(top, SPAN) * best_steps(groups, top)
    else:
        scales = divide(top, LARGEST[scheme.kind])
    scales = scales.to(weight.dtype)
    scales[scales == 0] = torch.finfo(weight.dtype).eps
    return encode((groups / scales.float()).flatten(1), scheme), scales[..., 0]


def best_steps(groups: Tensor, top: Tensor) -> Tensor:
    """Searches for each group's clipping: returns the first of STEPS with the least squared error."""
    ints = (groups / top.where(top > 0, 1) * SPAN).round()
    errors = [(ints - (ints / step).round().clamp(-8, 7) * step).square().sum(-1, keepdim=True) for step in STEPS]
    return groups.new_tensor(STEPS)[torch.stack(errors).argmin(0)]


def divide(values: Tensor, by: float) -> Tensor:
    return values / torch.full_like(values, by)  # CUDA would multiply by a scalar's reciprocal instead


def encode(ratios: Tensor, scheme: Scheme) -> Tensor:
    if scheme.kind == FP8:
        return ratios.clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
    if scheme.kind == INT8:
        codes = (ratios.round().clamp(-128, 127) + 128).to(torch.uint8)
        return torch.nn.functional.pad(codes, (0, -ratios.shape[1] % 4))
    codes = (ratios.round().clamp(-8, 7) + 8).to(torch.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4


def dequantize(codes: Tensor, scales: Tensor, scheme: Scheme, columns: int) -> Tensor:
    """Returns the float32 [N, K] weight."""
    if scheme.kind == FP8:
        values = codes.view(torch.float8_e4m3fn).float()
    elif scheme.kind == INT8:
        values = codes[:, :columns].float() - 128
    else:
        values = torch.stack([codes & 15, codes >> 4], -1).flatten(1).float() - 8
    return values * scales.float().repeat_interleave(scheme.group or columns, 1)


def linear(x: Tensor, codes: Tensor, scales: Tensor, scheme: Scheme) -> Tensor:
    """Returns x @ weight.T: [M, K] to [M, N]."""
    return x @ dequantize(codes, scales, scheme, x.shape[1]).to(x.dtype).T
