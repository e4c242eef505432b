"""How long work says how far it is."""

from collections.abc import Callable

Report = Callable[[str, int, int], None]
"""Takes what is being done, how much is done, and the total."""


def unreported(activity: str, done: int, total: int) -> None:
    """A Report for work that nobody follows."""
