"""CPU kernels, written in Numba. They release the GIL, need no C compiler, and do not import torch.

If you rename a class that a kernel takes, rename the kernel too: Numba fails on a cache that names a missing class.
"""
