"""Pages of List methods (AIP-158)."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")
DEFAULT_PAGE, MAX_PAGE = 100, 200


def page_size(request: Any) -> int:
    return min(int(request.page_size) or DEFAULT_PAGE, MAX_PAGE)


async def paged(request: Any, fetch: Callable[[int, int], Awaitable[list[tuple[int, T]]]]) -> tuple[list[T], str]:
    """One page of a List method, and the next page's token.

    `fetch(count, start)` returns numbered items that follow the number `start`, which is 0 for the first page.
    """
    size = page_size(request)
    found = await fetch(size + 1, int(request.page_token or 0))
    return [item for _, item in found[:size]], str(found[size - 1][0]) if len(found) > size else ""
