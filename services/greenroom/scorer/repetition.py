"""How much a text repeats itself."""

from collections.abc import Hashable, Sequence

RUN = 3


def repeats(items: Sequence[Hashable]) -> list[bool]:
    """For each item, whether the run of three that it ends has come before."""
    first_at: dict[tuple[Hashable, ...], int] = {}
    runs = (tuple(items[max(0, end - RUN) : end]) for end in range(1, len(items) + 1))
    return [first_at.setdefault(run, at) != at for at, run in enumerate(runs)]


def repetition(text: str) -> float:
    """The share of its words that do."""
    words = text.casefold().split()
    return sum(repeats(words)) / max(1, len(words))
