"""The check for a reply that repeats itself within its own text."""

import collections
import re

from greenroom.evals.check import Fail, Turn, check
from greenroom.evals.checks.requests import MANY_TIMES, VERSE, line_asks, scene_asks
from greenroom.evals.checks.text import Words, length, ngrams, prose, quoted, sentences, span_of, words

# For a phrase of at least so many words, how many times in a row make a loop.
TIMES_IN_A_ROW = ((7, 2), (2, 3), (1, 5), (0, 10))
TIMES_IN_VERSE = 6  # a refrain is no loop
SENTENCE_WORDS, SENTENCE_TIMES, SENTENCE_SHARE = 4, 3, 0.3
PHRASE_WORDS, MIN_WORDS, MAX_DISTINCT_SHARE = 4, 30, 0.4
RUN_CHARACTERS = 20

_RUN = re.compile(r"(\S.{0,11}?)\1{5,}+")
_RULE_OR_NUMBER = re.compile(r"[-=_*#~+|:.\d,\s\\/\u2500-\u259f\u2014]+")
_SOUNDS = frozenset({"ha", "ho", "he", "la", "na", "哈"})


@check("Repeats a phrase within itself", applies=lambda turn: bool(turn.reply.strip()))
def loop(turn: Turn) -> Fail | None:
    """Code and tables are not read, since they repeat by nature."""
    text = prose(turn.reply)
    found = _phrase_in_a_row(text, 0) or _characters_in_a_row(text) or _recurring_sentence(text) or _few_phrases(text)
    if not found or line_asks(turn, MANY_TIMES):
        return None
    if scene_asks(turn, VERSE) and "\n" in turn.reply.strip():
        return _phrase_in_a_row(text, TIMES_IN_VERSE) or _characters_in_a_row(text)
    return found


def _phrase_in_a_row(text: str, min_times: int) -> Fail | None:
    """Follows each stretch in which every word equals the word one period earlier."""
    sequence, last_seen = words(text), dict[Words, int]()
    period = matched = 0
    for index, trigram in enumerate([*ngrams(sequence, 3), ("", "", "")], start=2):
        if period and trigram[-1] == sequence[index - period]:
            matched += 1
        else:
            if period and matched >= period:
                first, times = index - matched - period, 1 + matched // period
                phrase = sequence[first : first + period]
                if times >= max(min_times, _times_needed(phrase)) and not "".join(phrase).isdigit():
                    shown = quoted(text[slice(*span_of(text, first, first + period))])
                    return Fail(f"says {shown} {times} times in a row", *span_of(text, first, index))
            period, matched = index - last_seen.get(trigram, index), 3
        last_seen[trigram] = index
    return None


def _times_needed(phrase: Words) -> int:
    size = 0 if _SOUNDS.issuperset(phrase) else length(phrase)
    return next(times for min_words, times in TIMES_IN_A_ROW if size >= min_words)


def _characters_in_a_row(text: str) -> Fail | None:
    for run in _RUN.finditer(text):
        needed = 10 * RUN_CHARACTERS if _RULE_OR_NUMBER.fullmatch(run[1]) else RUN_CHARACTERS
        if len(run[0]) >= needed:
            return Fail(f"has {quoted(run[1])} {len(run[0]) // len(run[1])} times in a row", *run.span())
    return None


def _recurring_sentence(text: str) -> Fail | None:
    places = collections.defaultdict(list)
    for sentence in sentences(text):
        places[sentence[0].lower().rstrip(".!? ")].append(sentence)
    recurring = [found for found in places.values() if len(found) >= SENTENCE_TIMES]
    recurring = [found for found in recurring if length(words(found[0][0])) >= SENTENCE_WORDS]
    if not recurring or sum(len(found) * len(words(found[0][0])) for found in recurring) < SENTENCE_SHARE * len(
        words(text)
    ):
        return None
    found = max(recurring, key=len)
    return Fail(f"says {quoted(found[0][0])} {len(found)} times", found[1].start(), found[-1].end())


def _few_phrases(text: str) -> Fail | None:
    """Finds a loop that varies a little on each round."""
    sequence = words(text)
    if length(sequence) < MIN_WORDS:
        return None
    counts = collections.Counter(ngrams(sequence, PHRASE_WORDS))
    if len(counts) > MAX_DISTINCT_SHARE * counts.total():
        return None
    [(phrase, times)] = counts.most_common(1)
    starts = [index for index, other in enumerate(ngrams(sequence, PHRASE_WORDS)) if other == phrase]
    shown = quoted(text[slice(*span_of(text, starts[0], starts[0] + PHRASE_WORDS))])
    return Fail(f"says {shown} {times} times", *span_of(text, starts[0], starts[-1] + PHRASE_WORDS))
