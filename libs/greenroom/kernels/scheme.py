"""Quantization schemes, and the constants that the torch, Numba and Triton implementations share."""

from typing import NamedTuple

INT8, FP8, INT4 = 0, 1, 2
LARGEST = {INT8: 127.5, FP8: 448.0, INT4: 7.5}  # what a row's or group's largest magnitude is scaled to

# The clipping search works on integers: a group is scaled so that its largest magnitude is SPAN, and each
# step below is tried. Every sum is then exact in float32, so all implementations pick the same step.
SPAN = 480  # a step of 64 is the plain scale, 1 / 7.5
STEPS = tuple(range(70, 42, -2))


class Scheme(NamedTuple):
    kind: int
    group: int = 0  # the columns that share a scale, for INT4; the others have one scale for each row
    search: bool = True

    def row_bytes(self, columns: int) -> int:
        if self.kind == INT4:
            return columns // 2
        return columns if self.kind == FP8 else columns + -columns % 4  # packed into whole int32 words

    def row_scales(self, columns: int) -> int:
        return columns // self.group if self.group else 1
