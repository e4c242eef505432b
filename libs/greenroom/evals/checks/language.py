"""Which language and script a text is in."""

import functools
import math
from typing import Any

import regex

from greenroom.evals.check import Turn
from greenroom.evals.checks.text import cached, prose, word_set, words

# The words that hold English sentences together, and say nothing of their topic.
FUNCTION_WORDS = word_set(
    """a about above after again all also always am an and another any anything are aren't around as at be because
    been before being between both but by can can't cannot could couldn't did didn't do does doesn't doing don't
    down during each even ever every everything few for from get go going got had has have haven't having he
    he's her here here's hers him his how i i'd i'll i'm i've if in into is isn't it it's its just let let's
    like many may me might more most much must my myself never no not nothing now of off on once one only or
    other our out over own really same shall she she's should since so some something still such than that
    that's the their them then there there's these they they're this those though through to too under until up
    upon us very was wasn't we we'll we're we've well were what what's when where which while who why will with
    within without won't would wouldn't yes yet you you'd you'll you're you've your yours yourself"""
)
_ONLY_ENGLISH = FUNCTION_WORDS - word_set(
    "a also am an as be do go had he her i in is me my no of on so to us was we will"
)
_OTHER_SCRIPTS = word_set("Cyrillic Greek Arabic Hebrew Devanagari Bengali Tamil Telugu Thai Georgian Armenian")
_SCRIPTS = {
    "Latin": r"\p{Latin}",
    "Chinese or Japanese": r"\p{Han}\p{Hiragana}\p{Katakana}",
    "Korean": r"\p{Hangul}",
    **{name: rf"\p{{{name}}}" for name in sorted(_OTHER_SCRIPTS)},
}
_SCRIPT = regex.compile("|".join(f"([{characters}]+)" for characters in _SCRIPTS.values()))
_SAMPLE = 400  # characters that are enough to identify a language
_PLAUSIBLE = 1.5  # how far below the best score a language may be, and still be a text's


@cached
def scripts(text: str) -> frozenset[str]:
    """The names of the scripts that a text has letters of."""
    if text.isascii():
        return frozenset({"Latin"} if text.lower() != text.upper() else ())
    names = list(_SCRIPTS)
    return frozenset(names[(match.lastindex or 1) - 1] for match in _SCRIPT.finditer(text))


def is_plainly_english(text: str) -> bool:
    """A quick test that spares most English text the identifier."""
    sequence = words(text)
    return sum(word in _ONLY_ENGLISH for word in sequence) > 0.12 * len(sequence)


@functools.cache
def _identifier() -> Any:
    from py3langid import langid  # its model takes a moment to load

    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE)


@cached
def language_scores(text: str) -> dict[str, float]:
    """For each language's code, how far it is behind the likeliest, which comes first. It hardly depends on length."""
    sample = " ".join(text.split())[:_SAMPLE].lower()
    ranking = _identifier().rank(sample)
    scale = math.sqrt(len(sample.encode(errors="replace")) or 1)
    return {code: (ranking[0][1] - score) / scale for code, score in ranking}


@cached
def languages(text: str) -> frozenset[str]:
    """The codes of the languages that a text may be in. A short text has many."""
    if not words(text):
        return frozenset()
    if is_plainly_english(text):
        return frozenset({"en"})
    return frozenset(code for code, behind in language_scores(text).items() if behind <= _PLAUSIBLE)


def context_texts(turn: Turn) -> list[str]:
    """The texts that set the language of a conversation: all but the model's own."""
    scene = turn.scene
    return [text[: 10 * _SAMPLE] for text in (scene.persona, scene.setting, scene.greeting, *turn.recent_lines) if text]


def is_english(turn: Turn) -> bool:
    """Whether the conversation is in English, as far as the user's recent lines and the scene tell."""
    texts = context_texts(turn)
    if not any(map(is_plainly_english, texts)):
        return next(iter(language_scores(" ".join(texts)))) == "en"
    return all(
        is_plainly_english(text) or (text.isascii() and len(words(prose(text))) < 4) or "en" in languages(text)
        for text in texts[-2:]
    )
