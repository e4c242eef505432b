"""Compute kernels. `reference` and `reference_layer` define each operation, and `cpu` and `cuda` must match them.

This package imports nothing else from Greenroom, so it runs wherever torch, Numba and Triton do.
"""
