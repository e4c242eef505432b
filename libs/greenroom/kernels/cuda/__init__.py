"""GPU kernels, written in Triton. They are tested in its interpreter and compiled, but none has run on a GPU."""
