"""The arrays that a layer's operations exchange: torch tensors on a GPU, and NumPy arrays on a CPU.

Numba needs NumPy arrays, and converting around each of a step's hundreds of operations would add 10% to its time.
"""

from typing import Any

import torch

Native = Any


def native(tensor: torch.Tensor) -> Native:
    return tensor.contiguous().numpy() if tensor.is_cpu else tensor
