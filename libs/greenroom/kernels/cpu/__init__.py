"""CPU kernels, written in Numba. They release the GIL, need no C compiler, and do not import torch."""
