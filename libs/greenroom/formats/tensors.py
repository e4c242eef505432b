"""Reads and writes safetensors headers.

The `safetensors` library needs a whole local file to read a header, and every tensor in memory to write one.
Preflight reads headers from the Hub, and the quantizer writes one tensor at a time.
"""

import json
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

MAX_HEADER_BYTES = 100_000_000
FLOATS = ("BF16", "F16", "F32")
ITEM_BYTES = {
    **dict.fromkeys(("BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2", "F8_E8M0"), 1),
    **dict.fromkeys(("U16", "I16", "F16", "BF16"), 2),
    **dict.fromkeys(("U32", "I32", "F32"), 4),
    **dict.fromkeys(("U64", "I64", "F64"), 8),
}


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    file: str = ""
    offset: int = 0  # from the start of the file

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        """The size of the first axis. A vector, a scalar or an empty tensor counts as one row."""
        return self.shape[0] if len(self.shape) > 1 and self.elements else 1

    @property
    def size(self) -> int:
        return self.elements * ITEM_BYTES[self.dtype]


def read_header(file: str, size: int, read: Callable[[str, int, int], bytes]) -> list[Tensor]:
    """Returns a file's tensors in the order they are stored. Raises ValueError if it is damaged."""
    prefix = read(file, 0, 8) if size >= 8 else b""
    if prefix == b"version ":
        raise ValueError("is a Git LFS pointer, not the weights; run `git lfs pull`")
    length = int.from_bytes(prefix, "little")
    if not 0 < length <= min(MAX_HEADER_BYTES, size - 8):
        raise ValueError("is cut off in its header, or is not a safetensors file")
    try:
        rows = json.loads(read(file, 8, length))
        rows.pop("__metadata__", None)
        tensors, end = [], 0
        for name, row in sorted(rows.items(), key=lambda item: item[1]["data_offsets"]):
            tensor = Tensor(name, row["dtype"], tuple(row["shape"]), file, 8 + length + end)
            if not all(type(n) is int and n >= 0 for n in tensor.shape):
                raise ValueError(f"the shape of {name}")
            if row["data_offsets"] != [end, end + tensor.size]:
                raise ValueError(f"the offsets of {name}")
            tensors.append(tensor)
            end += tensor.size
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"has a damaged header ({error})") from None
    if (expected := 8 + length + end) != size:
        raise ValueError(f"is {'cut off' if size < expected else 'too long'}: {size:,} bytes of {expected:,}")
    return tensors


def header(tensors: Iterable[Tensor]) -> bytes:
    """Returns the header of a file that stores these tensors in this order."""
    rows: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for tensor in tensors:
        rows[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [end, end + tensor.size]}
        end += tensor.size
    text = json.dumps(rows, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text
