"""Splitting text into words and sentences, in any script, and finding the words that two texts share."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import regex

T = TypeVar("T")
Words = tuple[str, ...]

MAX_CACHED_CHARACTERS = 20_000
CJK = r"\p{Han}\p{Hiragana}\p{Katakana}ー"
SOUTHEAST_ASIAN = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
UNSPACED = CJK + SOUTHEAST_ASIAN  # scripts without spaces, in which each character is taken as a word
EMOJI = r"\p{Extended_Pictographic}\p{Regional_Indicator}"

_WORD = regex.compile(
    rf"(?V1)[{UNSPACED}]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}\ufe0f]]+(?:['\u2019][a-zA-Z]+)?"
)
_ASCII_WORD = re.compile(r"[a-z0-9]+(?:'[a-z]+)?")
_CJK, _SOUTHEAST_ASIAN = regex.compile(f"[{CJK}]"), regex.compile(f"[{SOUTHEAST_ASIAN}]")
_WORD_CHARACTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}\p{{Hangul}}]]"  # Korean attaches its particles to the word
_SENTENCE = re.compile(r"\S[^\n]*?(?:[.!?…][\"'\u201d\u2019*)]{0,3}(?=\s)|[。\uff01\uff1f]|$)", re.MULTILINE)
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]{1,200}`", re.DOTALL)
_UNFENCED_CODE_OR_TABLE = re.compile(
    r"^(?:(?: {4}|\t).*|(?:.*[ )])?\S{0,12}[{};][ \t]*(?<![a-z];)(?<!\w\})(?<!\w\}\})"
    r"|.*\w(?:\(.{0,80}\) ?[:{]| [-+:=]?= ).*"
    r"|[ ]*\|.*\|[ ]*|.* \| .*|[^\t]*\t.*\t.*)$",
    re.MULTILINE,
)
_NOT_PROSE = re.compile(
    r"https?://\S+|www\.\S+|\$\$[^$]{1,500}\$\$|\\[a-zA-Z]+|^[ \t]*(?:\d{1,3}[.)]|[-*•])[ \t]", re.MULTILINE
)
_MAX_CODE_LINE = 300


def cached(function: Callable[[str], T]) -> Callable[[str], T]:
    """Caches a function of a text, which several checks call. Long texts are not kept."""
    remembered = functools.lru_cache(maxsize=1024)(function)
    return functools.wraps(function)(
        lambda text: (remembered if len(text) <= MAX_CACHED_CHARACTERS else function)(text)
    )


@cached
def words(text: str) -> Words:
    """The words of a text, in lower case."""
    if text.isascii():
        return tuple(_ASCII_WORD.findall(text.lower()))
    return tuple(word.lower().replace("\u2019", "'") for word in _WORD.findall(text))


def word_set(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


def length(sequence: Sequence[str]) -> float:
    """About how many English words say as much. A character of a script without spaces counts as part of one."""
    joined = "".join(sequence)
    if joined.isascii():
        return len(sequence)
    return (
        len(sequence) - 0.45 * len(_CJK.findall(joined)) - 0.65 * sum(map(bool, map(_SOUTHEAST_ASIAN.match, sequence)))
    )


def span_of(text: str, first: int, stop: int) -> tuple[int, int]:
    """Where `words(text)[first:stop]` stand in the text."""
    matches = list(itertools.islice(_WORD.finditer(text), first, stop))
    return matches[0].start(), matches[-1].end()


def sentences(text: str) -> Iterator[re.Match[str]]:
    """Each sentence. The end of a line ends one too."""
    return _SENTENCE.finditer(text)


def blanked(pattern: re.Pattern[str], text: str) -> str:
    """The text with spaces in place of each match, so that all else keeps its position."""
    return pattern.sub(lambda match: " " * len(match[0]), text)


def without_code(text: str) -> str:
    """The text with spaces in place of what stands in backticks."""
    return blanked(_CODE, text) if "`" in text else text


@cached
def prose(text: str) -> str:
    """The text with spaces in place of code, tables, formulas, links and the markers of lists."""
    lines = without_code(text).split("\n")
    kept = (line if len(line) > _MAX_CODE_LINE else blanked(_UNFENCED_CODE_OR_TABLE, line) for line in lines)
    return blanked(_NOT_PROSE, "\n".join(kept))


@cached
def lowered(text: str) -> str:
    """The text in lower case and with straight quotes, each character in its position."""
    return text.replace("İ", "i").lower().replace("\u2019", "'").replace("\u201c", '"').replace("\u201d", '"')


def ngrams(sequence: Words, size: int) -> Iterator[Words]:
    return zip(*(sequence[offset:] for offset in range(size)), strict=False)


@cached
def _trigrams(text: str) -> frozenset[Words]:
    return frozenset(ngrams(words(text), 3))


def shared_words(text: str, source: str) -> list[int]:
    """The indices of the words of `text` that are in a run of three or more which `source` has too."""
    if not (shared := _trigrams(text) & _trigrams(source)):
        return []
    starts = (index for index, trigram in enumerate(ngrams(words(text), 3)) if trigram in shared)
    return sorted({start + offset for start in starts for offset in range(3)})


def find_words(sequence: Words, part: Words) -> int:
    """The index at which `part` first occurs in `sequence`, or -1."""
    joined = f" {' '.join(sequence)} "
    position = joined.find(f" {' '.join(part)} ") if part else -1
    return joined.count(" ", 0, position) if position >= 0 else -1


def find_phrase(text: str, phrase: str, *, inflected: bool = False) -> tuple[int, int] | None:
    """The span of a phrase as whole words, in any letter case. If `inflected`, an English ending may follow it."""
    match = _phrase_pattern(phrase, inflected).search(lowered(text))
    return match.span() if match else None


@functools.lru_cache(maxsize=4096)
def _phrase_pattern(phrase: str, inflected: bool) -> regex.Pattern[str]:
    phrase = lowered(phrase.strip() or phrase)
    forms = (unicodedata.normalize("NFC", phrase), unicodedata.normalize("NFD", phrase))
    body = "|".join(r"\s+".join(map(regex.escape, form.split() or [form])) for form in forms)
    first, last = (regex.match(f"(?V1){_WORD_CHARACTER}", character) for character in (phrase[0], phrase[-1]))
    before = f"(?<!{_WORD_CHARACTER})" if first else ""
    after = f"{'(?:e?s|e?d|ing)?' if inflected else ''}(?!{_WORD_CHARACTER})" if last else ""
    if inflected and phrase[-1].isdigit():
        after = r"(?!\d)"  # "7pm" and "7th" hold "7"
    return regex.compile(f"(?V1){before}(?:{body}){after}")


def quoted(text: str, limit: int = 60) -> str:
    """The start of a text on one line and in quotes, for a reason."""
    shown = " ".join(text.strip()[: 4 * limit].split())
    return f'"{shown}"' if len(shown) <= limit else f'"{shown[:limit].rstrip()}…"'
