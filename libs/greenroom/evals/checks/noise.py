"""Finding text that is no language at all: broken characters, random symbols or letters, and words in no order."""

import itertools
import re
from collections.abc import Sequence

import regex

from greenroom.evals.check import Fail
from greenroom.evals.checks.language import FUNCTION_WORDS
from greenroom.evals.checks.text import ngrams, span_of, word_set, words

MIN_SYMBOL_KINDS = 4
MIN_WORDS_WITHOUT_GRAMMAR = 10

# U+FFFD, control codes, and UTF-8 that was read as Latin-1.
_BROKEN = re.compile(r"[\ufffd\x00-\x08\x0e-\x1a\ue000-\uf8ff]|Ã[\x80-\xbf]|â€|[ÐÑ][\x80-\xbf]")
_SYMBOLS = regex.compile(r"(?:[\p{P}\p{Sm}\p{Sc}\p{Sk}§¤¦] {0,2}(?:\w{1,2}(?!\w) ?)?){10,}+")
_UNSPACED_RUN = re.compile(r"[!-~]{16,}")
_MARKUP = frozenset("*_|\"'")
_RANDOM_LETTERS = re.compile(
    r"^[^aeiouy\d]{4,}$|[^aeiouy\d]{6}|q[^u\d]|[jvxz][^aeiouy\d]{2}(?<!xpl|xpr|xtr|xcl|xch|xth|zzl|xts|xtb)|j[^aeiou\d]"
    r"|[^aeiouynr\d]x|[cfghkpvw][jvz]|[fvhk][gq]"
    r"|asdf|sdf|dfg|hjk|qwer|uiop|zxc|[a-z]\d+[a-z]+\d"
)
_DETERMINERS = word_set("the a an my your our their its")
_SUBJECTS = word_set("i he she we they i'm i've i'll i'd it's that's you're they're we're")
_PREPOSITIONS = word_set("of to for with at from into")
_VERBS = word_set("is are was were am has been")
_CONJUNCTIONS = word_set("and or but because if")
# For a word, the words that cannot follow it in English.
_NEVER_NEXT = {
    **dict.fromkeys(
        _DETERMINERS,
        _DETERMINERS
        | _SUBJECTS
        | _PREPOSITIONS
        | _VERBS
        | _CONJUNCTIONS
        | word_set("in on it you that this what me as be have"),
    ),
    **dict.fromkeys(_PREPOSITIONS, _SUBJECTS | {"of", "am", "been"}),
    **dict.fromkeys(
        ("i", "he", "she", "we", "they"),
        _DETERMINERS | _SUBJECTS | _PREPOSITIONS | word_set("in on it you that me"),
    ),
    **dict.fromkeys(("and", "or", "but"), frozenset({"and", "but"})),
    **dict.fromkeys(
        ("is", "are", "was", "i'm", "it's", "that's"), frozenset({"are", "was", "am", "has", "i'm", "it's", "that's"})
    ),
}
_ADJACENT = re.compile(r"(?<![\w'-])([A-Za-z']+) (?=([A-Za-z']+)(?![\w'-]))")
_UNPUNCTUATED = re.compile(rf"(?<![\w'-])(?:[a-zA-Z]++ ){{{MIN_WORDS_WITHOUT_GRAMMAR - 1},}}+[a-zA-Z]*")


def broken_characters(text: str) -> Fail | None:
    """One alone passes, since a token limit can cut a character in two."""
    found = list(_BROKEN.finditer(text))
    return Fail("has broken characters", found[0].start(), found[-1].end()) if len(found) >= 2 else None


def random_symbols(text: str) -> Fail | None:
    for run in _SYMBOLS.finditer(text):
        kinds = {character for character in run[0] if not character.isalnum() and character != " "} - _MARKUP
        if len(kinds) >= MIN_SYMBOL_KINDS and sum(map(str.isdigit, run[0])) < len(run[0]) / 6 and run[0].isascii():
            return Fail("has a run of random symbols", *run.span())
    return None


def random_characters(text: str) -> Fail | None:
    """A long run without spaces that keeps changing between small letters, capitals and other characters."""
    for run in _UNSPACED_RUN.finditer(text):
        kinds = [(character.islower(), character.isupper(), character.isdigit()) for character in run[0]]
        changes = sum(kind != following for kind, following in itertools.pairwise(kinds))
        if changes > len(kinds) / 2 and min(sum(kind[case] for kind in kinds) for case in (0, 1)) > len(kinds) / 7:
            return Fail("has a run of random characters", *run.span())
    return None


def random_letters(text: str) -> Fail | None:
    """Words that English spelling does not allow. Short abbreviations in capitals are not counted."""
    sequence = words(text)
    odd = {
        word
        for word in set(sequence) - FUNCTION_WORDS
        if len(word) > 3 and word.isascii() and "'" not in word and _RANDOM_LETTERS.search(word)
    }
    if not odd:
        return None
    written = set(re.findall(r"\w+", text))
    places = [
        index for index, word in enumerate(sequence) if word in odd and (len(word) > 5 or word.upper() not in written)
    ]
    cluster = _cluster(places, count=3, within=5)
    if not cluster and sum(len(sequence[index]) for index in places) >= max(10, 0.6 * sum(map(len, sequence))):
        cluster = places[0], places[-1]
    if not cluster or len(set(sequence[cluster[0] : cluster[1] + 1]) & odd) < min(3, len(places)):
        return None
    return Fail("has letters that form no words", *span_of(text, cluster[0], cluster[1] + 1))


def word_salad(text: str) -> Fail | None:
    """English words in an order that no sentence has."""
    for run in _UNPUNCTUATED.finditer(text):
        position = run.start()
        for is_grammar, group in itertools.groupby(run[0].split(), lambda word: word.lower() in FUNCTION_WORDS):
            stretch = list(group)
            end = position + len(" ".join(stretch))
            if not is_grammar and sum(map(str.islower, stretch)) >= MIN_WORDS_WITHOUT_GRAMMAR - 1:
                return Fail("strings words together without grammar", position, end)
            position = end + 1
    if sum(second in _NEVER_NEXT.get(first, ()) for first, second in ngrams(words(text), 2)) < 2:
        return None
    pairs = [
        pair
        for pair in _ADJACENT.finditer(text)
        if pair[1] != "A" and pair[2].lower() in _NEVER_NEXT.get(pair[1].lower(), ())
    ]
    pairs = [
        pair for pair in pairs if pair[1] != "i" and (pair[1] != "a" or pair[2] not in ("and", "or", "is"))
    ]  # variables
    if cluster := _cluster([pair.start() for pair in pairs], count=2, within=100):
        return Fail("has words in an order that makes no sense", cluster[0], pairs[-1].end(2))
    return None


def _cluster(places: Sequence[int], count: int, within: int) -> tuple[int, int] | None:
    """The first and the last of the places at which `count` of them lie close together."""
    close = [(first, last) for first, last in zip(places, places[count - 1 :], strict=False) if last - first < within]
    return (close[0][0], close[-1][1]) if close else None
