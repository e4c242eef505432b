"""Where the keys and values of a step's tokens are, in a cache of pages.

A layer's keys are [pages, heads, head_dim, PAGE] and its values [pages, heads, PAGE, head_dim].
A prompt has one list of pages, and each of its replies has another, which starts on a page of its own.
"""

from typing import Any, NamedTuple

PAGE = 64  # tokens
GROUP = 16  # the most tokens that read a prompt together


class AttentionMetadata(NamedTuple):
    """Arrays of int32. A token at position p sees min(p + 1, length) of its prompt, and the rest of its reply."""

    block_tables: Any  # lists of pages, end to end
    groups: Any  # [groups, 4]: the first token, how many, the prompt's length, and where its list starts
    positions: Any  # [tokens]; they never fall within a group
    reply_tables: Any  # [tokens]: where the list of the token's reply starts
    slots: Any  # [tokens]: where the token's own key goes, as page * PAGE + offset


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)
