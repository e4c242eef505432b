"""The layout of the paged KV cache, and where one step's tokens are in it.

A layer's keys are [pages, kv_heads, head_dim, PAGE], and its values [pages, kv_heads, PAGE, head_dim]. A prompt has one
block table (a list of pages). Each of its replies has another, which starts on a fresh page.
"""

from typing import Any, NamedTuple

PAGE = 64  # tokens per page
GROUP = 16  # the most query tokens that share one pass over a prompt's pages


class AttentionMetadata(NamedTuple):
    """Int32 arrays for one step. Position p attends to min(p + 1, length) prompt tokens, and then to its reply."""

    block_tables: Any  # all block tables, concatenated
    groups: Any  # [groups, 4]: first token, number of tokens, prompt length, and the start of the prompt's table
    positions: Any  # [tokens], non-decreasing within a group
    reply_tables: Any  # [tokens]: the start of the block table of each token's reply
    slots: Any  # [tokens]: where each token's key and value are stored, as page * PAGE + offset


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)
