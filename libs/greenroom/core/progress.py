"""The callback through which long work reports its progress."""

from collections.abc import Callable

Report = Callable[[str, int, int], None]
"""Called as `report(activity, done, total)`. The total is 0 where it is unknown."""


def ignore_progress(activity: str, done: int, total: int) -> None:
    """A Report that discards the progress."""
