"""Units of size."""

MIB, GIB = 2**20, 2**30
