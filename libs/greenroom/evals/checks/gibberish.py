"""The check for a reply that is no language, or is not in the conversation's."""

import itertools
import re

from greenroom.evals.check import PASSING_SCORE, Fail, Turn, check
from greenroom.evals.checks import language, noise
from greenroom.evals.checks.requests import LANGUAGE_LABEL, TRANSLATION, scene_asks
from greenroom.evals.checks.text import blanked, length, lowered, prose, sentences, words

JUDGE = "fluency"
MIN_FOREIGN_WORDS = 4  # fewer are a borrowed phrase, such as "mon ami"
FOREIGN_MARGIN = 3.0  # by how much another language must lead the conversation's, in `language_scores`
MAX_IDENTIFIED = 30  # passages of one reply

_QUOTATION = re.compile(r"(?<=\w)[ ,:]{1,2}(?:\"[^\"\n]{1,120}\"|\u201c[^\u201d\n]{1,120}\u201d|\([^)\n]{1,120}\))")
_NAME = re.compile(r"(?<=[^\s.!?] )[A-Z]\w*")


@check(
    "Is not language, or leaves the conversation's language", applies=lambda turn: bool(turn.reply.strip()), judge=JUDGE
)
def gibberish(turn: Turn) -> Fail | None:
    """Code, tables and a translation that the user asks for pass. Spelling and grammar are judged only in English."""
    text = prose(turn.reply)
    if found := noise.broken_characters(turn.reply):
        return found
    found = noise.random_symbols(text) or noise.random_characters(text) or _other_script(turn, text)
    if not found and language.is_english(turn):
        found = noise.random_letters(text) or _other_language(turn, text) or noise.word_salad(text)
        if not found and turn.scores.get(JUDGE, 1.0) < PASSING_SCORE:
            found = Fail("has words that make no sense together", 0, len(turn.reply))
    elif not found:
        found = _other_language(turn, text)
    return None if not found or scene_asks(turn, TRANSLATION) or LANGUAGE_LABEL.search(lowered(text)) else found


def _other_script(turn: Turn, text: str) -> Fail | None:
    """Latin letters are left to `_other_language`, since every script borrows names and terms in them."""
    if text.isascii():
        return None
    known = {"Latin"}.union(*map(language.scripts, language.context_texts(turn)))
    text = blanked(_QUOTATION, text)
    if not (others := language.scripts(text) - known):
        return None
    found = [token for token in re.finditer(r"[^\s\x00-\x7f]+", text) if language.scripts(token[0]) & others]
    size = length(words(" ".join(token[0] for token in found)))
    if size < MIN_FOREIGN_WORDS and size < length(words(text)) / 2 and len(others - {"Greek"}) < 2:
        return None
    return Fail(f"switches to {' and '.join(sorted(others))} script", found[0].start(), found[-1].end())


def _other_language(turn: Turn, text: str) -> Fail | None:
    """Reads each run of sentences that is not plainly in the conversation's language."""
    context = language.context_texts(turn)
    has_english = any(map(language.is_plainly_english, context))
    text, passages = blanked(_QUOTATION, text), []
    for is_english, group in itertools.groupby(sentences(text), lambda each: language.is_plainly_english(each[0])):
        if not (is_english and has_english):
            found = list(group)
            passages += [(found[0].start(), found[-1].end()), found[0].span(), found[-1].span()]
    for start, end in list(dict.fromkeys(passages))[:MAX_IDENTIFIED]:
        passage = text[start:end]
        common_words = [word for word in words(_NAME.sub("", passage)) if word.isalpha()]
        if len(set(common_words)) < MIN_FOREIGN_WORDS or len(common_words) < len(words(passage)) / 2:
            continue
        if language.scripts(passage) != {"Latin"}:
            continue
        scores, known = language.language_scores(passage), frozenset[str]().union(*map(language.languages, context))
        if known and min(scores[code] for code in known) > FOREIGN_MARGIN and _is_sentence(passage):
            return Fail("leaves the conversation's language", start, end)
    return None


def _is_sentence(passage: str) -> bool:
    """A list of names or terms is in no language, whatever its letters suggest."""
    return len(words(passage)) >= 2.5 * (1 + passage.count(",") + passage.strip().count("\n"))
