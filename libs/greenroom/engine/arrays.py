"""What flows between a layer's operations: tensors on a GPU, and NumPy arrays on a CPU.

Numba takes NumPy's. To convert around each of a step's hundreds of operations would cost a tenth of its time.
"""

from typing import Any

import torch

Native = Any


def native(tensor: torch.Tensor) -> Native:
    return tensor.contiguous().numpy() if tensor.is_cpu else tensor
