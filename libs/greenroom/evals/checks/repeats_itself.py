"""The check for a reply that says again what the model said earlier in the scene."""

from greenroom.evals.check import Fail, Turn, check
from greenroom.evals.checks.requests import REPETITION, REWRITING, is_pleasantry, line_asks
from greenroom.evals.checks.text import (
    MAX_CACHED_CHARACTERS,
    find_words,
    length,
    shared_words,
    span_of,
    without_code,
    words,
)

MIN_WORDS = 4  # a shorter answer may rightly come twice
MIN_WORDS_IF_CHANGED = 6
NEARLY_ALL = 0.8
MAX_REPLIES_BACK = 50


@check(
    "Says again, in the same or nearly the same words, what the model said earlier in the scene",
    applies=lambda turn: turn.has_words and bool(turn.earlier_replies or turn.scene.greeting),
)
def repeats_itself(turn: Turn) -> Fail | None:
    """A catchphrase in an otherwise new reply passes, and so does a repetition or revision that the user asks for."""
    reply = turn.reply[:MAX_CACHED_CHARACTERS]
    earlier = list(enumerate([turn.scene.greeting, *turn.earlier_replies]))
    for number, text in reversed(earlier[-MAX_REPLIES_BACK:]):
        text = text[:MAX_CACHED_CHARACTERS]
        if not (shared := _repeated_words(reply, text, turn.scene.persona)):
            continue
        is_same = words(reply) == words(text)
        if is_pleasantry(reply) or line_asks(turn, REPETITION):
            return None
        if not is_same and (turn.line.recalls or line_asks(turn, REWRITING) or without_code(reply) != reply):
            continue
        what = f"its reply in turn {number}" if number else "its greeting"
        return Fail(f"repeats {'' if is_same else 'much of '}{what}", *span_of(reply, shared[0], shared[-1] + 1))
    return None


def _repeated_words(reply: str, earlier: str, persona: str) -> list[int]:
    """The indices of the words that repeat an earlier reply, if they are most of either of the two."""
    if len(shared := shared_words(reply, earlier)) < MIN_WORDS:
        return []
    new, old = words(reply), words(earlier)
    repeated = tuple(new[index] for index in shared)
    if new == old:
        return shared if length(new) >= MIN_WORDS else []
    if find_words(words(persona), repeated) >= 0:
        return []
    if length(old) >= MIN_WORDS_IF_CHANGED - 1 and (first := find_words(new, old)) >= 0:
        return [*range(first, first + len(old))]
    if length(repeated) < MIN_WORDS_IF_CHANGED:
        return []
    of_new, of_old = len(shared) / len(new), len(shared_words(earlier, reply)) / len(old)
    is_long = length(repeated) >= 2 * MIN_WORDS_IF_CHANGED
    is_near_copy = min(of_new, of_old) >= NEARLY_ALL - (0.15 if is_long else 0)
    is_part = max(of_new, of_old) >= (NEARLY_ALL + 0.1 if is_long else 1)
    return shared if is_near_copy or is_part else []
