"""Numba kernels. They release the GIL, need no compiler, and the quantizing ones import no torch."""
