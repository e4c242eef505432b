"""Arithmetic on weights. `reference` specifies each operation; the Numba and Triton modules equal it.

This package imports nothing else of Greenroom's, so it runs wherever torch, Numba and Triton do.
"""
