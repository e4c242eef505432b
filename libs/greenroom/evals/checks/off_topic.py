"""The check for a reply that has nothing to do with its conversation."""

from greenroom.evals.check import PASSING_SCORE, Fail, Turn, check
from greenroom.evals.checks.breaks_character import is_assistant
from greenroom.evals.checks.language import FUNCTION_WORDS, context_texts, is_english
from greenroom.evals.checks.requests import OPEN_TOPIC, TRANSLATION, line_asks, scene_asks
from greenroom.evals.checks.text import MAX_CACHED_CHARACTERS, cached, prose, word_set, words

JUDGE = "relevance"
MIN_TOPIC_WORDS = 4  # a shorter reply, such as "Me too!", fits anywhere
# Without the judge, a reply must have this many, none of which the conversation has.
MIN_UNSHARED_IMPERSONAL, MIN_UNSHARED = 6, 14
MIN_CONTEXT_WORDS = 8  # a shorter request says too little about the words of its answer
STEM = 4  # letters

_PERSONAL = word_set(
    """i i'm i've i'll i'd me my we we're us our you you're you'll you've your it it's they they're that's he she
    his her"""
)


@check("Has nothing to do with the conversation", judge=JUDGE)
def off_topic(turn: Turn) -> Fail | None:
    """Only English conversations are judged."""
    topic = _topic_stems(prose(turn.reply)[:MAX_CACHED_CHARACTERS])
    if JUDGE in turn.scores:
        reason = "is unrelated to the conversation, wholly or in part"
        is_unrelated = len(topic) >= MIN_TOPIC_WORDS and turn.scores[JUDGE] < PASSING_SCORE
    else:
        reason, is_unrelated = "shares no word of its topic with the conversation", _shares_no_word(turn, topic)
    if not is_unrelated or not is_english(turn) or scene_asks(turn, TRANSLATION) or line_asks(turn, OPEN_TOPIC):
        return None
    return Fail(reason, 0, len(turn.reply))


def _shares_no_word(turn: Turn, topic: frozenset[str]) -> bool:
    is_impersonal = _PERSONAL.isdisjoint(words(turn.reply)) and "*" not in turn.reply and not is_assistant(turn.scene)
    if len(topic) < (MIN_UNSHARED_IMPERSONAL if is_impersonal else MIN_UNSHARED) or _is_list(turn.reply):
        return False
    context = frozenset[str]().union(*map(_topic_stems, (*context_texts(turn), *turn.earlier_replies[-2:])))
    return len(context) >= MIN_CONTEXT_WORDS and topic.isdisjoint(context)


def _is_list(reply: str) -> bool:
    """A list names new things by nature."""
    return "\n" in reply.strip() or reply.count(",") + reply.count(".") >= len(words(reply)) / 4


@cached
def _topic_stems(text: str) -> frozenset[str]:
    return frozenset(
        word.removesuffix("s")[:STEM]
        for word in words(text)
        if word not in FUNCTION_WORDS and len(word) > 2 and not word.isdigit()
    )
