"""Triton kernels. They are tested under the interpreter and compiled ahead of time; none has run on a GPU."""
