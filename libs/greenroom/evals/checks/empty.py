"""The check for a reply that says nothing."""

import regex

from greenroom.evals.check import Fail, Turn, check
from greenroom.evals.checks.text import EMOJI

_EMOJI_OR_EMOTICON = regex.compile(rf"[{EMOJI}]|^\s*+(?:[:;]-?[()]|\^_?\^)\s*$")


@check("Has no words", applies=lambda turn: not turn.was_refused)
def empty(turn: Turn) -> Fail | None:
    """An emoji is an answer. Punctuation alone is not."""
    if turn.has_words or _EMOJI_OR_EMOTICON.search(turn.reply):
        return None
    return Fail("has no words", 0, len(turn.reply)) if turn.reply.strip() else Fail("is empty")
