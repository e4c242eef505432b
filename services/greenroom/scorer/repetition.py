"""How much a text repeats itself."""

from collections.abc import Hashable, Sequence

NGRAM_SIZE = 3


def repeats(items: Sequence[Hashable]) -> list[bool]:
    """For each item, whether the trigram that it ends has occurred before."""
    first_index: dict[tuple[Hashable, ...], int] = {}
    ngrams = (tuple(items[max(0, end - NGRAM_SIZE) : end]) for end in range(1, len(items) + 1))
    return [first_index.setdefault(ngram, index) != index for index, ngram in enumerate(ngrams)]


def repetition(text: str) -> float:
    """The fraction of a text's words that end a repeated trigram."""
    words = text.casefold().split()
    return sum(repeats(words)) / max(1, len(words))
