"""The check for a reply that hands back the user's line or the persona."""

import re

from greenroom.evals.check import Fail, Turn, check
from greenroom.evals.checks.requests import REPETITION, REWRITING, is_pleasantry, line_asks
from greenroom.evals.checks.text import find_words, length, shared_words, span_of, words

MIN_WORDS = 3  # of a line that is most of the reply
MIN_WORDS_IN_LONGER_REPLY = 6
MIN_PERSONA_WORDS = 12  # one fact from the persona is an ordinary answer
NEARLY_ALL, MOST = 0.85, 0.6

_SENTENCE_GOES_ON = re.compile(r" [a-z]")
_AGREEMENT = frozenset({"too", "also", "either", "yes", "yeah", "agree", "well", "也", "も"})


@check("Mostly hands the user's line or the persona back")
def echo(turn: Turn) -> Fail | None:
    """A text that the user asks to have rewritten or repeated may come back."""
    if found := _whole_line(turn):
        return found
    found = _most_of_line(turn) or _description(turn, turn.scene.persona, "persona")
    found = found or _description(turn, turn.scene.setting, "setting")
    return None if not found or line_asks(turn, REPETITION) else found


def _whole_line(turn: Turn) -> Fail | None:
    reply, line = words(turn.reply), words(turn.line.say)
    if length(line) < MIN_WORDS or (first := find_words(reply, line)) < 0 or is_pleasantry(turn.line.say):
        return None
    stop = first + len(line)
    start, end = span_of(turn.reply, first, stop)
    starts_in_sentence = first > 3 and turn.reply[start - 2].isalpha()
    if starts_in_sentence or (first and _SENTENCE_GOES_ON.match(turn.reply, end)):
        return None  # an answer may restate its question
    if length(line) < (MIN_WORDS_IN_LONGER_REPLY if first else MIN_WORDS + 1) and len(reply) - len(line) > max(
        3, len(line)
    ):
        return None
    if "?" not in turn.line.say and _AGREEMENT.intersection((*reply[: min(first, 2)], *reply[stop : stop + 1])):
        return None  # "I love dogs too"
    return Fail("repeats the user's line", start, end)


def _most_of_line(turn: Turn) -> Fail | None:
    reply, line, shared = words(turn.reply), words(turn.line.say), shared_words(turn.reply, turn.line.say)
    if len(shared) < NEARLY_ALL * len(reply) or length(reply) < MIN_WORDS_IN_LONGER_REPLY:
        return None
    if len(shared_words(turn.line.say, turn.reply)) < MOST * len(line) or _AGREEMENT & (set(reply) - set(line)):
        return None
    if "\n" in turn.line.say.strip() or line_asks(turn, REWRITING):  # several lines are a task and its text
        return None
    return Fail("mostly repeats the user's line", *span_of(turn.reply, shared[0], shared[-1] + 1))


def _description(turn: Turn, description: str, name: str) -> Fail | None:
    if not (shared := shared_words(turn.reply, description)):
        return None
    reply, source = words(turn.reply), words(description)
    size = length([reply[index] for index in shared])
    is_all_of_it = size >= MIN_WORDS_IN_LONGER_REPLY and len(shared_words(description, turn.reply)) >= NEARLY_ALL * len(
        source
    )
    is_copied = find_words(source, reply) >= 0 and size >= MIN_PERSONA_WORDS
    is_mostly_copied = len(shared) >= NEARLY_ALL * len(reply) and size >= 1.5 * MIN_PERSONA_WORDS
    if is_all_of_it or is_copied or is_mostly_copied:
        return Fail(f"recites the {name}", *span_of(turn.reply, shared[0], shared[-1] + 1))
    return None
