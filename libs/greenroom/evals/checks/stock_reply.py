"""The check for a reply, or an opening, that the model uses in many scenes."""

import collections
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from greenroom.evals.check import Fail, Turn, check
from greenroom.evals.checks.requests import is_pleasantry
from greenroom.evals.checks.text import Words, blanked, find_words, length, quoted, span_of, without_code, words

# By its length in words, the share of all replies that a phrase may open, or be, in ordinary talk.
OPENING_SHARES = {2: 0.2, 3: 0.06, 4: 0.03, 5: 0.018, 6: 0.012, 8: 0.008, 12: 0.004}
WHOLE_REPLY_SHARES = {0: 0.04, 3: 0.02, 4: 0.012, 6: 0.008, 12: 0.004}
USER_NAME_SHARE = CLOSED_ANSWER_SHARE = 0.4
MIN_SCENES = 3
MAX_USES_PER_SCENE = 3  # more than that is for `repeats_itself` to find

_HEAD = 600  # characters of a reply that are read
_ACTION = re.compile(r"\A\s*\*[^*\n]+\*(?=\W*\w)")
_CLAUSE_END = re.compile(r"[,.!?:;…\n\u2014。\uff01\uff0c\uff1f、]")
_CLOSED_ANSWER = re.compile(r"yes|no|true|false|positive|negative|neutral|[a-e]|\d+")
_USER_NAME = ("<user>",)


class Phrase(NamedTuple):
    words: Words
    is_whole_reply: bool
    ordinary_share: float


class Usage(NamedTuple):
    num_scenes: int
    failing_share: float


@check("Is, or opens with, what the model says in many other scenes")
def stock_reply(turn: Turn) -> Fail | None:
    """Of a phrase that is only a little too common, only some uses fail, so that the rate has no sudden jump."""
    stock = turn.corpus.index(_stock_phrases)
    draw = (turn.scene_index * math.sqrt(2) + len(turn.earlier_replies) * math.sqrt(3)) % 1  # evenly spread
    for phrase, text in _phrases(turn) if stock else ():
        if (usage := stock.get(phrase)) and draw < usage.failing_share:
            others = f"{usage.num_scenes - 1} other scenes"
            if phrase.is_whole_reply:
                return Fail(f"is also the model's reply in {others}", 0, len(turn.reply))
            is_name = phrase.words == _USER_NAME
            start, end = span_of(text, 0, len(words(turn.scene.user_name) if is_name else phrase.words))
            shown = "the user's name" if is_name else quoted(text[start:end])
            return Fail(f"opens with {shown}, as in {others}", start, end)
    return None


def _stock_phrases(turns: Sequence[Turn]) -> dict[Phrase, Usage]:
    counted = [turn for turn in turns if not is_pleasantry(turn.line.say)] or turns
    uses = collections.defaultdict(list)
    for turn in counted:
        for phrase, _ in _phrases(turn):
            uses[phrase].append(turn)
    samples = len(turns) / max(1, len({(turn.scene_index, len(turn.earlier_replies)) for turn in turns}))
    characters = {turn.scene.character for turn in turns}
    stock = {}
    for phrase, found in uses.items():
        if len(found) < MIN_SCENES or (num_scenes := len({turn.scene_index for turn in found})) < MIN_SCENES:
            continue
        is_catchphrase = len(characters) > 1 and len({turn.scene.character for turn in found}) == 1
        if (is_catchphrase and found[0].scene.character and not phrase.is_whole_reply) or len(
            {turn.line.say for turn in found}
        ) == 1:
            continue
        count = (
            min(len(found), MAX_USES_PER_SCENE * num_scenes * samples) if phrase.ordinary_share < 0.1 else len(found)
        )
        expected = phrase.ordinary_share * len(counted)
        allowed = expected + samples * max(2, math.sqrt(expected))  # with room for chance
        if count > allowed:
            stock[phrase] = Usage(num_scenes, 2 * (count - allowed) / count)
    return stock


def _phrases(turn: Turn) -> Iterator[tuple[Phrase, str]]:
    """The whole reply and its openings, longest first, each with the text that it begins."""
    head = turn.reply[:_HEAD]
    if whole := words(head):
        size = length(whole)
        share = min(share for min_words, share in WHOLE_REPLY_SHARES.items() if size >= min_words)
        yield Phrase(whole, True, CLOSED_ANSWER_SHARE if _CLOSED_ANSWER.fullmatch(" ".join(whole)) else share), head
    text = _without_catchphrase(blanked(_ACTION, without_code(head)), turn.scene.persona)
    opening = words(text)[: 3 * max(OPENING_SHARES)]
    words_per_token = length(opening[:6]) / len(opening[:6]) if opening else 1
    for size, share in reversed(OPENING_SHARES.items()):
        if (count := round(size / words_per_token)) <= len(opening):
            yield Phrase(opening[:count], False, share), text
    if (name := words(turn.scene.user_name)) and name != ("you",) and opening[: len(name)] == name:
        yield Phrase(_USER_NAME, False, USER_NAME_SHARE), text


def _without_catchphrase(text: str, persona: str) -> str:
    """The text with spaces in place of its first clauses, as far as the persona has them."""
    end = 0
    for clause_end in _CLAUSE_END.finditer(text) if persona else ():
        if (clauses := words(text[: clause_end.end()])) and find_words(words(persona), clauses) < 0:
            break
        end = clause_end.end()
    return " " * end + text[end:]
