import contextlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save

from greenroom.formats.tensors import read_header

FILE = save({"a": torch.ones(3, 5, dtype=torch.bfloat16), "b": torch.arange(2), "empty": torch.ones(0, 4)})


def read(data):
    return read_header("file", len(data), lambda _, offset, length: data[offset : offset + length])


def test_headers_of_the_safetensors_library_are_read():
    tensors = {tensor.name: tensor for tensor in read(FILE)}
    assert (tensors["a"].dtype, tensors["a"].shape, tensors["empty"].size) == ("BF16", (3, 5), 0)
    assert FILE[tensors["b"].offset :][:16] == torch.arange(2).numpy().tobytes()


def test_a_file_cut_anywhere_is_refused():
    for length in range(len(FILE)):
        with pytest.raises(ValueError, match="cut off"):
            read(FILE[:length])


@given(st.integers(0, len(FILE) - 1), st.integers(0, 255))
def test_a_damaged_byte_never_points_outside_the_file(position, value):
    with contextlib.suppress(ValueError):
        for tensor in read(FILE[:position] + bytes([value]) + FILE[position + 1 :]):
            assert tensor.offset + tensor.size <= len(FILE)
