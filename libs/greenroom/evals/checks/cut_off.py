"""The check for a reply that the token limit ended."""

import regex

from greenroom.evals.check import Fail, Turn, check
from greenroom.evals.checks.text import EMOJI, sentences

_TAIL = 200  # characters
_FINISHED = regex.compile(
    rf"(?:[\p{{Sentence_Terminal}}…~{EMOJI}][\p{{Pe}}\p{{Pf}}\"'*_\ufe0f\p{{Emoji_Modifier}}]*|```)\Z"
)
_FALSE_STOP = regex.compile(r"(?:\n\s*\d+|: \d|\b(?:Mrs?|Ms|Dr|St|vs|e\.g|i\.e))\.\Z")
_CLOSED_ACTION = regex.compile(r"(?<![*\w])\*[^*\s][^*]*(?<!\s)\*\Z")


@check("Ran out of tokens in mid-sentence", is_mild=True)
def cut_off(turn: Turn) -> Fail | None:
    if not turn.hit_token_limit:
        return None
    reply = turn.reply.rstrip()
    tail = reply[-_TAIL:]
    in_code = reply.count("```") % 2 == 1
    if not in_code and (_FINISHED.search(tail) or _CLOSED_ACTION.search(tail)) and not _FALSE_STOP.search(tail):
        return None
    *_, last = sentences(tail)
    where = "in a block of code" if in_code else "in mid-sentence"
    return Fail(f"ran out of tokens {where}", len(reply) - len(tail) + last.start(), len(reply))
