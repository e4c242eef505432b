"""Functions on sequences that Python 3.11's itertools lacks."""

import os
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def batched(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def common_prefix_length(first: Sequence[T], second: Sequence[T]) -> int:
    """The length of the longest common prefix."""
    return len(os.path.commonprefix([first, second]))  # type: ignore[list-item]  # noqa: RUF071
